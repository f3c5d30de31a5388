"""What outcome adds to a study's report."""

from collections.abc import Mapping

from rtfed.federation.task import Results
from rtfed.report.charts import roc_and_calibration
from rtfed.report.files import Cell
from rtfed.report.page import Block, Heading, Table, Text
from rtfed.schema.scores import Scores, points_of
from rtfed.scores import binary, calibration
from rtfed.tabular import pages, patient_pages, score_pages
from rtfed.tabular.decision_pages import decision_blocks
from rtfed.tabular.models import Model, scores_of, with_weights
from rtfed.tabular.rows import Row
from rtfed.tasks.outcome.equation import model_blocks
from rtfed.tasks.outcome.lkb_pages import lkb_blocks
from rtfed.tasks.outcome.model import classifiers
from rtfed.tasks.outcome.settings import Settings

_FIGURES = {
    "auc": ("AUC", 3),
    calibration.SLOPE: ("Calibration slope", 2),
    calibration.INTERCEPT: ("Calibration intercept", 2),
    calibration.RATIO: ("Observed over expected events", 2),
    "brier": ("Brier score", 3),
    "accuracy": ("Accuracy at a risk of 50%", 3),
}


def report(results: Results[Settings, Row, Model]) -> list[Block]:
    _, model, settings = results.shown()
    blocks = [*patient_pages.study_blocks(results), *score_pages.score_blocks(results, settings, _FIGURES)]
    several = len(settings.models) > 1
    for index, (classifier, weights) in enumerate(with_weights(classifiers(settings), model.weights)):
        endpoint = classifier.endpoint
        title = f"{endpoint.event}: {endpoint.name}" if several else f"The risk of {endpoint.event}"
        blocks.append(Heading(title))
        if not score_pages.is_external(results, index):
            blocks.append(Text(f"Learner: {classifier.label(weights)}, fitted on {pages.fitted_on(settings)}."))
        if len(classifier.learners) > 1 and not results.evaluation:
            aucs = zip(classifier.learners, model.choice[index], strict=False)
            rows: list[list[Cell]] = [[learner.label, float(auc)] for learner, auc in aucs]
            header = f"AUC over {classifier.folds} folds of those patients, by which it was chosen"
            blocks.append(Table(f"{endpoint.name}-learners", ["Learner", header], rows, decimals=3))
        blocks += _validation(results, index)
        models = {arm: results.models[arm].model for arm in pages.shown_arms(results)}
        shown = [*model_blocks(settings, models, index), *lkb_blocks(classifier, models, index)]
        if shown:
            origin = [Text("All these figures are from the study that developed it.")] if results.evaluation else []
            blocks += [Heading(f"The model: {endpoint.name}" if several else "The model"), *origin, *shown]
    return [*blocks, *score_pages.sites_left_out(results, settings, binary.AUC)]


def _validation(results: Results[Settings, Row, Model], index: int) -> list[Block]:
    """The ROC, calibration and decision curves of one model."""
    main_arm, _, settings = results.shown()
    endpoint, single = settings.endpoints[index], not results.held_out
    by_arm = {arm: scores_of(scores, settings, index) for arm, scores in results.scores.items()}
    by_arm = {arm: scores for arm, scores in by_arm.items() if not score_pages.rests_on_too_few(results, scores)}
    whose = "each arm" if len(by_arm) > 1 else f"the predicted risk of {endpoint.event}"
    blocks: list[Block] = [*roc_and_calibration(by_arm, whose, name=f"{endpoint.name}-roc-and-calibration")]
    if any("auc" in scores and not scores["auc"].curve for scores in by_arm.values()):
        blocks.append(Text("The ROC curve is lost in the noise. The AUC comes from other sums, which bear it better."))
    blocks += _calibration(by_arm, endpoint.name) if single else []
    main_first = dict(sorted(by_arm.items(), key=lambda item: item[0] != main_arm))
    return [*blocks, *decision_blocks(main_first, endpoint.name, endpoint.event, intervals=single)]


def _calibration(by_arm: Mapping[str, Scores], name: str) -> list[Block]:
    rows: list[list[Cell]] = [
        [arm, round(group.weight), group.x, group.y, group.low, group.high]
        for arm, scores in by_arm.items()
        for group in points_of(scores, "brier")
    ]
    headers = ["Arm", "Patients", "Predicted risk", "Share with the event", "95% from", "to"]
    return [Table(f"{name}-calibration", headers, rows)] if rows else []
