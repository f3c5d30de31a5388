"""What outcome adds to a study's report."""

from collections.abc import Mapping

from rtfed.federation.task import Results
from rtfed.report.charts import roc_and_calibration
from rtfed.report.files import Cell
from rtfed.report.page import Block, Heading, Table, Text
from rtfed.schema.scores import Scores, points_of
from rtfed.scores import binary
from rtfed.tabular import pages, patient_pages, score_pages
from rtfed.tabular.models import Model, scores_of, with_weights
from rtfed.tabular.rows import Row
from rtfed.tasks.outcome.equation import model_blocks
from rtfed.tasks.outcome.model import classifiers
from rtfed.tasks.outcome.settings import Settings

_FIGURES = {
    "auc": ("AUC", 3),
    "observed_over_expected": ("Observed over expected events", 2),
    "calibration_slope": ("Calibration slope", 2),
    "brier": ("Brier score", 3),
    "accuracy": ("Accuracy at a risk of 50%", 3),
}


def report(results: Results[Settings, Row, Model]) -> list[Block]:
    _, model, settings = results.shown()
    blocks = [*patient_pages.patient_blocks(settings, model), *score_pages.score_blocks(results, settings, _FIGURES)]
    for index, (classifier, weights) in enumerate(with_weights(classifiers(settings), model.weights)):
        endpoint, (chosen, _) = classifier.endpoint, classifier.candidates.chosen(weights)
        title = f"{endpoint.event}: {endpoint.name}" if len(settings.models) > 1 else f"The risk of {endpoint.event}"
        blocks += [Heading(title), Text(f"Learner: {chosen.label}, fitted on {pages.fitted_on(settings)}.")]
        if len(classifier.learners) > 1:
            aucs = zip(classifier.learners, model.choice[index], strict=False)
            rows: list[list[Cell]] = [[learner.label, float(auc)] for learner, auc in aucs]
            header = f"AUC over {classifier.folds} folds of those patients, by which it was chosen"
            blocks.append(Table(f"{endpoint.name}-learners", ["Learner", header], rows, decimals=3))
        by_arm = {arm: scores_of(scores, settings, index) for arm, scores in results.scores.items()}
        blocks += roc_and_calibration(by_arm, "each arm")
        if any("auc" in scores and not scores["auc"].curve for scores in by_arm.values()):
            blocks.append(
                Text("The ROC curve is lost in the noise. The AUC comes from other sums, which bear it better.")
            )
        blocks += [] if results.held_out else _calibration(by_arm, endpoint.name)
        blocks += model_blocks(settings, {arm: results.models[arm].model for arm in pages.shown_arms(results)}, index)
    return [*blocks, *score_pages.left_out_blocks(model, settings, binary.AUC)]


def _calibration(by_arm: Mapping[str, Scores], name: str) -> list[Block]:
    rows: list[list[Cell]] = [
        [arm, round(group.weight), group.x, group.y, group.low, group.high]
        for arm, scores in by_arm.items()
        for group in points_of(scores, "brier")
    ]
    headers = ["Arm", "Patients", "Predicted risk", "Share with the event", "95% from", "to"]
    return [Table(f"{name}-calibration", headers, rows)] if rows else []
