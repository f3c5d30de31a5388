"""kbp's part of a study's report."""

from collections.abc import Mapping, Sequence

import numpy as np

from rtfed.federation.task import Results
from rtfed.report.dvh import Curve, dvh_grid
from rtfed.report.page import Block, Heading, Plot, Table, Text
from rtfed.report.plots import ARM_COLOURS
from rtfed.schema.scores import Scores
from rtfed.tasks.kbp.features import Features
from rtfed.tasks.kbp.methods.predictor import Curves
from rtfed.tasks.kbp.methods.scoring import COVERAGE, METRIC, PRIOR, WIDTH
from rtfed.tasks.kbp.model import Model
from rtfed.tasks.kbp.settings import Settings

AXIS_OVER_PRESCRIPTION = 1.15
_EXAMPLES = {"A well predicted patient": 0.1, "A typical patient": 0.5, "A poorly predicted patient": 0.9}


def report(results: Results[Settings, Features, Model]) -> list[Block]:
    arm = "private" if "private" in results.models else next(iter(results.models))
    model, settings = results.models[arm].model, results.models[arm].settings

    def values(name: str, scores: Sequence[Scores]) -> list[float | None]:
        return [of_arm[name].value if name in of_arm else None for of_arm in scores]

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


def _examples(model: Model, settings: Settings, patients: Sequence[Features], arm: str) -> list[Plot]:
    predictions = [model.curves(features, settings) for features in patients]
    errors_gy = [
        np.abs(prediction.dose_gy - settings.reference_gy * features.dvh)[features.planned, ::2].mean()
        for prediction, features in zip(predictions, patients, strict=True)
    ]
    plots = []
    for title, quantile in _EXAMPLES.items():
        index = np.argsort(errors_gy)[int(quantile * len(patients))]
        names = {row: name for row, name in enumerate(settings.organs) if patients[index].present[row]}
        caption = f"{title}: {errors_gy[index]:.1f} Gy, the {quantile:.0%} point of the {arm} model's held-out errors."
        plots.append(band_plot(predictions[index], patients[index], settings, names, caption))
    return plots


def band_plot(
    predicted: Curves, features: Features, settings: Settings, names: Mapping[int, str], caption: str
) -> Plot:
    colour = ARM_COLOURS["private"]

    def curves(row: int) -> list[Curve]:
        planned = Curve(settings.reference_gy * features.dvh[row], "#000", "planned", dashed=True)
        return [
            Curve(predicted.low_gy[row], colour, "80% band", up_to_gy=predicted.high_gy[row]),
            Curve(predicted.dose_gy[row], colour, "predicted"),
            *([planned] if features.planned[row] else []),
        ]

    panels = [(name, curves(row)) for row, name in names.items()]
    return dvh_grid(panels, AXIS_OVER_PRESCRIPTION * settings.reference_gy, caption)
