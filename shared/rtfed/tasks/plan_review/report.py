"""What plan-review adds to a study's report."""

from rtfed.federation.task import Results
from rtfed.report.charts import roc_and_calibration
from rtfed.report.page import Block, Heading, Notice, Table, Text
from rtfed.schema.scores import value_of
from rtfed.tasks.plan_review.features import Features
from rtfed.tasks.plan_review.methods.shap_plots import many_plans, one_plan
from rtfed.tasks.plan_review.model import Model, candidates, explained
from rtfed.tasks.plan_review.settings import Settings


def report(results: Results[Settings, Features, Model]) -> list[Block]:
    arm, model, settings = results.shown()
    blocks = [Heading("What is predicted"), meaning(settings), *_performance(results), *_choices(results)]
    blocks.append(Heading(f"What drives the {arm} model"))
    if not results.held_out:
        return [*blocks, Text("SHAP plots need single plans, so each site makes its own: see rtfed predict --cohort.")]
    blocks += many_plans(model, settings, results.held_out, "held-out plans")
    for label, kind in ((1, "with a trade-off"), (0, "without one")):
        if example := next((plan for plan in results.held_out if plan.label[0] == label), None):
            blocks.append(one_plan(explained(model, settings, example), example, f"A held-out plan {kind}"))
    return blocks


def meaning(settings: Settings) -> Block:
    """What counts as a trade-off in this study."""
    source = f'the column "{settings.label}" says so' if settings.label else "a target misses one of its objectives"
    text = f"A plan counts as a trade-off if {source}. The objectives: {'; '.join(settings.objectives)}."
    if settings.mode == "forecast":
        return Text(f"{text}\nThe forecast uses the contours alone, so it can be made before anyone plans.")
    degree = "almost settles" if settings.label else "settles"
    return Notice(
        f"{text}\nThe target's deviation from its objective is a feature, and {degree} the label. A high AUC is"
        ' therefore no feat; the use of a review lies in its explanations and similar plans. Try mode = "forecast" too.'
    )


def _performance(results: Results[Settings, Features, Model]) -> list[Block]:
    names = "auc", "accuracy", "brier"
    rows = [[arm, *(value_of(scores, name) for name in names)] for arm, scores in results.scores.items()]
    return [
        *roc_and_calibration(results.scores, "each arm"),
        Table("classification", ["Arm", "AUC", "Accuracy at 50%", "Brier score"], rows, 3),
    ]


def _choices(results: Results[Settings, Features, Model]) -> list[Block]:
    learners = min(results.models.values(), key=lambda fitted: fitted.settings.noisy).settings.learners
    rows = [
        [arm, candidates(fitted.settings).chosen(fitted.model.weights)[0].label, *fitted.model.inner_aucs.tolist()]
        for arm, fitted in results.models.items()
        if arm != "adapted"
    ]
    return [
        Heading("Which learner?"),
        Text(
            "The AUC of each in a cross-validation inside the training patients, which picks one. With noise, trying"
            " them all would use up the privacy budget, so by default the first is taken and dashes stand here."
        ),
        Table("learners", ["Arm", "Chosen", *(learner.label for learner in learners)], rows, 3),
    ]
