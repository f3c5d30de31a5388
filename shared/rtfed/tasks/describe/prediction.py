"""Where each of a site's patients stands among the consortium's."""

import math

import numpy as np

from rtfed.federation.local import LocalFederation
from rtfed.federation.task import PredictionJob
from rtfed.report.files import Cell, write_csv
from rtfed.report.page import Block, Heading, Table, Text
from rtfed.scores import histograms
from rtfed.tabular import summary
from rtfed.tabular.explaining import value_text
from rtfed.tabular.rows import Row, decoded
from rtfed.tasks.describe.model import Model, fit
from rtfed.tasks.describe.pages import described
from rtfed.tasks.describe.settings import Settings

_MOST_LISTED = 50


def deliver(job: PredictionJob[Settings, Row, Model]) -> list[Block]:
    model, settings = job.model, job.settings
    figures = summary.figures(settings, model.sums[0], float(model.sums_noise_sd[0]))
    levels = {(one.column, one.level): one.value / 100 for one in figures}
    below = {
        name: histograms.cumulative(counts)
        for name, counts in zip(settings.numbers, model.histograms, strict=True)
        if histograms.is_clear(counts, float(model.noise_sd[0]))
    }

    def share(name: str, value: float | str) -> float:
        """Of the patients with this level; or, for a number, twice the share that lies as far out on its side."""
        column = settings.columns[name]
        if name not in below or isinstance(value, str) or not column.range:
            return levels.get((name, value_text(value, name, settings)), math.nan)
        fraction = (value - column.range[0]) / (column.range[1] - column.range[0])
        place = int(histograms.bins_of(np.array(fraction), len(below[name]) - 1))
        return min(1.0, 2 * float(min(below[name][place + 1], 1 - below[name][place])))

    rows, results, reasons = [], [], []
    for patient, row in job.patients:
        values = {name: value for name, value in decoded(row, settings).items() if isinstance(value, float | str)}
        shares = {name: found for name, value in values.items() if math.isfinite(found := share(name, value))}
        texts = {name: value_text(values[name], name, settings) for name in shares}
        rarest = min(shares, key=shares.__getitem__, default="")
        rows.append(row)
        results.append((patient.id, shares.get(rarest, 1.0), f"{rarest} {texts.get(rarest, '')}".strip()))
        reasons += [(patient.id, name, texts[name], found) for name, found in shares.items()]
    write_csv(job.out / "predictions.csv", ["patient_id", "prediction", "rarest"], results)
    write_csv(job.out / "explanations.csv", ["patient_id", "column", "value", "share"], reasons)
    listed: list[list[Cell]] = [list(one) for one in sorted(results, key=lambda one: one[1])[:_MOST_LISTED]]
    return [
        Heading("The most unusual patients"),
        Text(
            "A patient's figure is the share of the consortium that is at least as unusual in their rarest column: of"
            " the same level, or as far out in a number. predictions.csv and explanations.csv have every patient."
        ),
        Table("unusual", ["Patient", "Share", "Rarest"], listed, decimals=3),
        Text("The rest of this page is the consortium's description, with these patients as dashed lines."),
        *described(model, settings, fit(LocalFederation.of(rows), settings)),
    ]
