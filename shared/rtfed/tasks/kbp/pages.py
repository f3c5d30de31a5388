"""What kbp shows and writes: its part of a study's report, and a prediction."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from rtfed.federation.task import PredictionJob, Results, Scores
from rtfed.files import safe_name
from rtfed.report.files import write_csv
from rtfed.report.page import Block, Heading, Notice, Plot, Table, Text
from rtfed.report.plots import ARM_COLOURS, plot
from rtfed.tasks.kbp import familiarity
from rtfed.tasks.kbp.features import PERCENTS, Features
from rtfed.tasks.kbp.model import Model, Prediction, predict
from rtfed.tasks.kbp.scoring import COVERAGE, METRIC, PRIOR, WIDTH
from rtfed.tasks.kbp.settings import Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_EXAMPLES = {"A well predicted patient": 0.1, "A typical patient": 0.5, "A poorly predicted patient": 0.9}


def report(results: Results[Settings, Features, Model]) -> list[Block]:
    arm = "private" if "private" in results.models else next(iter(results.models))
    model, settings = results.models[arm].model, results.models[arm].settings

    def values(name: str, scores: Sequence[Scores]) -> list[float | None]:
        return [one[name].value if name in one else None for one in scores]

    arms = list(results.scores.values())
    organs = [
        [organ, *values(f"{METRIC.name}/{organ}", arms), *values(f"{PRIOR}/{organ}", arms[:1])]
        for organ in settings.organs
    ]
    bands = [["Points inside the band (%)", *values(COVERAGE, arms)], ["Mean width (Gy)", *values(WIDTH, arms)]]
    blocks: list[Block] = [
        Heading("Error by organ"),
        Text(
            "DVH error in Gy. The untrained prior needs no patients: it gives each voxel the largest of the targets'"
            " prescriptions, each falling off over 20 mm. A dash marks an organ with too few patients to score."
        ),
        Table(
            "organs",
            ["Organ", *results.scores, "untrained prior"],
            [*organs, ["All organs", *values(METRIC.name, arms), *values(PRIOR, arms[:1])]],
        ),
        Heading("Can the band be trusted?"),
        Text("The band should hold 80% of the points of the planned DVHs. Of two that do, the narrower says more."),
        Table("bands", ["", *results.scores], bands, decimals=1),
    ]
    if results.held_out:
        blocks += [Heading("Predicted against clinical DVHs"), *_examples(model, settings, results.held_out, arm)]
    return blocks


def deliver(job: PredictionJob[Settings, Features, Model]) -> list[Block]:
    blocks: list[Block] = [Text("Plans for such anatomy lie inside the band at about 80% of the points of a DVH.")]
    for patient, features in job.patients:
        prediction = predict(job.settings, job.model.weights, job.model.band, features)
        organs = [patient.require_imaging().organ(name) for name in job.settings.organs]
        names = {row: organ.name for row, organ in enumerate(organs) if organ}
        curves = np.stack([prediction.dose_gy, prediction.low_gy, prediction.high_gy], axis=-1).astype(float).round(3)
        write_csv(
            job.out / safe_name(patient.id) / "dvh.csv",
            ["structure", "volume_percent", "dose_gy", "low_gy", "high_gy"],
            [[name, int(percent), *curves[row, percent - 1]] for row, name in names.items() for percent in PERCENTS],
        )
        blocks.append(Heading(patient.id))
        for row, name in names.items():
            if reasons := familiarity.warnings(job.model.ranges, features, row):
                blocks.append(Notice(f"{name}: {'; '.join(reasons)}. Its prediction is less certain than its band."))
        blocks.append(_dvh_plot(prediction, features, job.settings, names, "Predicted DVHs with their 80% bands."))
        summary = [[name, *curves[row].mean(axis=0), curves[row, 0, 0]] for row, name in names.items()]
        headers = ["Structure", "Mean dose (Gy)", "Lower edge's", "Upper edge's", "D1% (Gy)"]
        blocks.append(Table(f"{patient.id}-summary", headers, summary, decimals=1))
    return blocks


def _examples(model: Model, settings: Settings, patients: Sequence[Features], arm: str) -> list[Plot]:
    predictions = [predict(settings, model.weights, model.band, features) for features in patients]
    errors_gy = [
        np.abs(prediction.dose_gy - settings.reference_gy * features.dvh)[features.planned, ::2].mean()
        for prediction, features in zip(predictions, patients, strict=True)
    ]
    plots = []
    for title, quantile in _EXAMPLES.items():
        index = np.argsort(errors_gy)[int(quantile * len(patients))]
        names = {row: name for row, name in enumerate(settings.organs) if patients[index].present[row]}
        caption = f"{title}: {errors_gy[index]:.1f} Gy, the {quantile:.0%} point of the {arm} model's held-out errors."
        plots.append(_dvh_plot(predictions[index], patients[index], settings, names, caption))
    return plots


def _dvh_plot(
    prediction: Prediction, features: Features, settings: Settings, names: Mapping[int, str], caption: str
) -> Plot:
    columns = min(len(names), 4)
    rows = math.ceil(len(names) / columns)
    colour = ARM_COLOURS["private"]

    def draw(figure: "Figure") -> None:
        for place, (row, name) in enumerate(names.items(), 1):
            axes = figure.add_subplot(rows, columns, place)
            low, high = prediction.low_gy[row], prediction.high_gy[row]
            axes.fill_betweenx(PERCENTS, low, high, color=colour, alpha=0.2, linewidth=0, label="80% band")
            axes.plot(prediction.dose_gy[row], PERCENTS, color=colour, label="predicted")
            if features.planned[row]:
                axes.plot(settings.reference_gy * features.dvh[row], PERCENTS, "k--", linewidth=1.2, label="planned")
            axes.set(title=name, xlim=(0, 1.15 * settings.reference_gy), ylim=(0, 100))
        figure.supxlabel("Dose (Gy)", fontsize="medium")
        figure.supylabel("Volume (%)", fontsize="medium")
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=3)

    return plot(draw, caption, inches=(max(2.4 * columns, 4.5), 0.6 + 1.9 * rows))
