"""What outcome shows and writes: its part of a study's report, and predictions."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from rtfed.federation.task import PredictionJob, Results
from rtfed.learners import neighbours
from rtfed.report.files import Cell
from rtfed.report.page import Block, Heading, Table, Text
from rtfed.report.plots import ARM_COLOURS, plot
from rtfed.schema.scores import Scores
from rtfed.scores import binary
from rtfed.scores.kaplan_meier import Z95
from rtfed.tabular import pages, summary
from rtfed.tabular.endpoints import Model, suffix
from rtfed.tabular.explaining import MOST_PLOTTED, Delivery, average_patient, explain
from rtfed.tabular.rows import Row
from rtfed.tasks.outcome.classifier import classifiers
from rtfed.tasks.outcome.settings import Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FIGURES = {"auc": ("AUC", 3), "brier": ("Brier score", 3), "accuracy": ("Accuracy at a risk of 50%", 3)}
_NEIGHBOURS = 10


def report(results: Results[Settings, Row, Model]) -> list[Block]:
    arms = pages.shown_arms(results)
    model, settings = results.models[arms[0]].model, results.models[arms[0]].settings
    blocks = [*summary.blocks(settings, model), *pages.score_blocks(results, settings, _FIGURES)]
    for index, classifier in enumerate(classifiers(settings)):
        endpoint, learners = classifier.endpoint, classifier.analysis.learners
        blocks += [
            Heading(
                f"{endpoint.event}: {endpoint.name}" if len(settings.models) > 1 else f"The risk of {endpoint.event}"
            ),
            Text(
                f"Learner: {classifier.chosen(model.weights[index])[0].label}, fitted on {pages.fitted_on(settings)}."
            ),
        ]
        if len(learners) > 1:
            rows: list[list[Cell]] = [
                [one.label, float(auc)] for one, auc in zip(learners, model.choice[index], strict=False)
            ]
            header = f"AUC over {classifier.analysis.folds} folds of those patients, by which it was chosen"
            blocks.append(Table(f"{endpoint.name}-learners", ["Learner", header], rows, decimals=3))
        blocks += _curves(results.scores, suffix(settings, index), endpoint.name, intervals=not results.held_out)
        for arm in arms if classifier.gives_ratios is not None else ():
            own = results.models[arm].model
            blocks += pages.ratio_blocks("Odds", endpoint, own.ratios[index], arm, noisy=own.noisy)
    return [*blocks, *pages.left_out_blocks(model, settings, binary.AUC)]


def deliver(job: PredictionJob[Settings, Row, Model]) -> list[Block]:
    main, *others = every = classifiers(job.settings)
    predictors = [partial(one.predict, weights) for one, weights in zip(every, job.model.weights, strict=True)]
    averages = [average_patient(job.settings, job.model, one.endpoint.inputs) for one in every]
    known = {name: example for name, row in job.reference if (example := main.example(row))}
    headers = [f"prediction_{one.endpoint.name}" for one in others]
    headers += ["share_among_similar_patients"] * (len(known) > _NEIGHBOURS)
    delivery = Delivery(job.settings, headers, f"probability of {main.endpoint.event}", decimals=3)
    plots: list[Block] = []
    for patient, row in job.patients:
        cells, explanations = [], {}
        for one, predict, average in zip(every, predictors, averages, strict=True):
            cells.append(float(predict(row.x[one.endpoint.places])))
            explanations[one.endpoint.name] = explain(predict, row.x[one.endpoint.places], average, one.endpoint.inputs)
        if len(known) > _NEIGHBOURS:
            rows, labels = map(
                np.array, zip(*(pair for name, pair in known.items() if name != patient.id), strict=True)
            )
            cells.append(float(neighbours.vote(rows, labels, row.x[main.endpoint.places], _NEIGHBOURS)[0]))
        delivery.add(patient.id, row, cells, explanations)
        if len(delivery) <= MOST_PLOTTED:
            plots += [Heading(patient.id), delivery.plot(row, explanations[main.endpoint.name])]
    return [*delivery.write(job.out), *plots]


def _curves(by_arm: Mapping[str, Scores], ending: str, name: str, *, intervals: bool) -> list[Block]:
    rocs = {arm: curve for arm, scores in by_arm.items() if (curve := binary.roc(scores, ending)) is not None}
    groups = {arm: binary.calibration(scores, ending) for arm, scores in by_arm.items()}
    if not rocs:
        return []

    def draw(figure: "Figure") -> None:
        left, right = figure.subplots(1, 2)
        for arm, curve in rocs.items():
            left.plot(binary.FALSE_POSITIVE_RATES, curve, color=ARM_COLOURS[arm], label=arm)
            points = [one.predicted for one in groups[arm]], [one.observed.value for one in groups[arm]]
            right.plot(*points, "o-", color=ARM_COLOURS[arm], markersize=4)
        for axes in (left, right):
            axes.plot([0, 1], [0, 1], "k:", linewidth=0.8)
            axes.set(xlim=(0, 1), ylim=(0, 1.02))
        left.set(title="ROC", xlabel="1 - specificity", ylabel="Sensitivity")
        right.set(title="Calibration", xlabel="Predicted risk", ylabel="Share with the event")
        left.legend(loc="lower right")

    rows: list[list[Cell]] = []
    for arm, own in groups.items():
        for one in own if intervals else ():
            share, count = float(np.clip(one.observed.value, 0, 1)), one.observed.weight
            guarded = (share * count + 2) / (count + 4)
            reach = Z95 * np.hypot(np.sqrt(guarded * (1 - guarded) / count), one.observed.noise_sd)
            rows.append([arm, round(count), one.predicted, share, max(share - reach, 0.0), min(share + reach, 1.0)])
    headers = ["Arm", "Patients", "Predicted risk", "Share with the event", "95% from", "to"]
    caption = "ROC and calibration on held-out patients. A well calibrated model follows the dotted line."
    return [plot(draw, caption), *[Table(f"{name}-calibration", headers, rows)] * bool(rows)]
