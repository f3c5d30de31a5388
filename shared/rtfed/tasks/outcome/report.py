"""What outcome adds to a study's report."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from rtfed.federation.task import Results
from rtfed.report.files import Cell
from rtfed.report.page import Block, Heading, Table, Text
from rtfed.report.plots import ARM_COLOURS, plot
from rtfed.schema.scores import Scores
from rtfed.scores import binary
from rtfed.scores.kaplan_meier import Z95
from rtfed.scores.ratios import share_variance
from rtfed.tabular import pages
from rtfed.tabular.endpoints import Model, suffix, with_weights
from rtfed.tabular.rows import Row
from rtfed.tasks.outcome.model import classifiers
from rtfed.tasks.outcome.settings import Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FIGURES = {"auc": ("AUC", 3), "brier": ("Brier score", 3), "accuracy": ("Accuracy at a risk of 50%", 3)}


def report(results: Results[Settings, Row, Model]) -> list[Block]:
    arms = pages.shown_arms(results)
    model, settings = results.models[arms[0]].model, results.models[arms[0]].settings
    blocks = [*pages.patient_blocks(settings, model), *pages.score_blocks(results, settings, _FIGURES)]
    for index, (classifier, weights) in enumerate(with_weights(classifiers(settings), model.weights)):
        endpoint, (chosen, _) = classifier.endpoint, classifier.candidates.chosen(weights)
        title = f"{endpoint.event}: {endpoint.name}" if len(settings.models) > 1 else f"The risk of {endpoint.event}"
        blocks += [Heading(title), Text(f"Learner: {chosen.label}, fitted on {pages.fitted_on(settings)}.")]
        if len(classifier.learners) > 1:
            aucs = zip(classifier.learners, model.choice[index], strict=False)
            rows: list[list[Cell]] = [[learner.label, float(auc)] for learner, auc in aucs]
            header = f"AUC over {classifier.folds} folds of those patients, by which it was chosen"
            blocks.append(Table(f"{endpoint.name}-learners", ["Learner", header], rows, decimals=3))
        blocks += _curves(results.scores, suffix(settings, index), endpoint.name, intervals=not results.held_out)
        for arm in arms if classifier.gives_ratios is not None else ():
            blocks += pages.ratio_blocks("Odds", endpoint, results.models[arm].model, index, arm)
    return [*blocks, *pages.left_out_blocks(model, settings, binary.AUC)]


def _curves(by_arm: Mapping[str, Scores], ending: str, name: str, *, intervals: bool) -> list[Block]:
    rocs = {arm: curve for arm, scores in by_arm.items() if (curve := binary.roc(scores, ending)) is not None}
    groups = {arm: binary.calibration(scores, ending) for arm, scores in by_arm.items()}
    if not rocs:
        return []

    def draw(figure: "Figure") -> None:
        left, right = figure.subplots(1, 2)
        for arm, curve in rocs.items():
            left.plot(binary.FALSE_POSITIVE_RATES, curve, color=ARM_COLOURS[arm], label=arm)
            points = [group.predicted for group in groups[arm]], [group.observed.value for group in groups[arm]]
            right.plot(*points, "o-", color=ARM_COLOURS[arm], markersize=4)
        for axes in (left, right):
            axes.plot([0, 1], [0, 1], "k:", linewidth=0.8)
            axes.set(xlim=(0, 1), ylim=(0, 1.02))
        left.set(title="ROC", xlabel="1 - specificity", ylabel="Sensitivity")
        right.set(title="Calibration", xlabel="Predicted risk", ylabel="Share with the event")
        left.legend(loc="lower right")

    caption = "ROC and calibration on held-out patients. A well calibrated model follows the dotted line."
    rows = [[arm, *_calibration_cells(group)] for arm in groups for group in groups[arm]]
    if not (intervals and rows):
        return [plot(draw, caption)]
    headers = ["Arm", "Patients", "Predicted risk", "Share with the event", "95% from", "to"]
    return [plot(draw, caption), Table(f"{name}-calibration", headers, rows)]


def _calibration_cells(group: binary.Group) -> list[Cell]:
    share, patients = float(np.clip(group.observed.value, 0, 1)), group.observed.weight
    half_width = Z95 * math.sqrt(share_variance(share, patients) + group.observed.noise_sd**2)
    return [round(patients), group.predicted, *pages.with_interval(share, half_width, 0, 1)]
