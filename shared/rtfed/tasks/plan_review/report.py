"""What plan-review adds to a study's report."""

from typing import TYPE_CHECKING

from rtfed.federation.task import Results
from rtfed.report.page import Block, Heading, Notice, Table, Text
from rtfed.report.plots import ARM_COLOURS, plot
from rtfed.scores import binary
from rtfed.tasks.plan_review.features import Features
from rtfed.tasks.plan_review.methods.shap_plots import many_plans, one_plan
from rtfed.tasks.plan_review.model import Model, explain, learner_and_weights
from rtfed.tasks.plan_review.settings import Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def report(results: Results[Settings, Features, Model]) -> list[Block]:
    arm = "private" if "private" in results.models else next(iter(results.models))
    model, settings = results.models[arm].model, results.models[arm].settings
    blocks = [Heading("What is predicted"), meaning(settings), *_performance(results), *_choices(results)]
    blocks.append(Heading(f"What drives the {arm} model"))
    if not results.held_out:
        return [*blocks, Text("SHAP plots need single plans, so each site makes its own: see rtfed predict --cohort.")]
    blocks += many_plans(model, settings, results.held_out, "held-out plans")
    for label, kind in ((1, "with a trade-off"), (0, "without one")):
        if example := next((plan for plan in results.held_out if plan.label[0] == label), None):
            blocks.append(one_plan(explain(model, settings, example), example, settings, f"A held-out plan {kind}."))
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
    def draw(figure: "Figure") -> None:
        roc, calibration = figure.subplots(1, 2)
        for arm, scores in results.scores.items():
            if (curve := binary.roc(scores)) is not None:
                roc.plot([0, *binary.FALSE_POSITIVE_RATES], [0, *curve], color=ARM_COLOURS[arm], label=arm)
            groups = binary.calibration(scores)
            points = [group.predicted for group in groups], [group.observed.value for group in groups]
            calibration.plot(*points, "o-", color=ARM_COLOURS[arm], markersize=4, linewidth=1)
        roc.plot([0, 1], [0, 1], ":", color="grey", label="chance")
        calibration.plot([0, 1], [0, 1], ":", color="grey")
        roc.set(xlabel="Share of other plans flagged", ylabel="Share of trade-offs found")
        calibration.set(xlabel="Predicted probability", ylabel="Share with a trade-off")
        roc.legend()

    rows = [
        [arm, *(scores[name].value if name in scores else None for name in ("auc", "accuracy", "brier"))]
        for arm, scores in results.scores.items()
    ]
    return [
        plot(draw, "ROC curves and calibration, on held-out plans."),
        Table("classification", ["Arm", "AUC", "Accuracy at 50%", "Brier score"], rows, 3),
    ]


def _choices(results: Results[Settings, Features, Model]) -> list[Block]:
    learners = min(results.models.values(), key=lambda fitted: fitted.settings.noisy).settings.learners
    rows = [
        [arm, learner_and_weights(fitted.model, fitted.settings)[0].label, *fitted.model.inner_aucs.tolist()]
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
