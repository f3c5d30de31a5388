"""What plan-review shows and writes: its part of a study's report, and a prediction."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from rtfed.federation.task import PredictionJob, Results
from rtfed.learners.neighbours import nearest
from rtfed.report.files import Cell, write_csv
from rtfed.report.folder import patient_folder
from rtfed.report.page import Block, Heading, Notice, Table, Text
from rtfed.report.plots import ARM_COLOURS, plot
from rtfed.report.sheets import Sheet, bind
from rtfed.schema.patient import Imaging, Patient
from rtfed.scores import binary
from rtfed.tasks.plan_review.explaining import explain, many_plans, one_plan
from rtfed.tasks.plan_review.features import Features, names
from rtfed.tasks.plan_review.model import Model, learner_of, probability
from rtfed.tasks.plan_review.settings import Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Job = PredictionJob[Settings, Features, Model]

_SIMILAR_PLANS = 5
_FEWEST_TO_PLOT = 10


def report(results: Results[Settings, Features, Model]) -> list[Block]:
    arm = "private" if "private" in results.models else next(iter(results.models))
    model, settings = results.models[arm].model, results.models[arm].settings
    blocks = [Heading("What is predicted"), _meaning(settings), *_performance(results), *_choices(results)]
    blocks.append(Heading(f"What drives the {arm} model"))
    if not results.held_out:
        return [*blocks, Text("SHAP plots need single plans, so each site makes its own: see rtfed predict --cohort.")]
    blocks += many_plans(model, settings, results.held_out, "held-out plans")
    for label, kind in ((1, "with a trade-off"), (0, "without one")):
        if example := next((plan for plan in results.held_out if plan.label[0] == label), None):
            blocks.append(one_plan(explain(model, settings, example), example, settings, f"A held-out plan {kind}."))
    return blocks


def deliver(job: Job) -> list[Block]:
    rows: list[list[Cell]] = []
    plans: list[Features] = []

    def sheets() -> Iterator[Sheet]:
        for patient, features in job.patients:
            chance = float(probability(job.model.weights, job.settings, features.inputs))
            missed, objectives = _objectives(patient.require_imaging(), job.settings)
            rows.append([patient.id, round(chance, 6), missed])
            plans.append(features)
            blocks = [_verdict(chance, features, job.settings), *objectives, *_reasons(job, patient, features)]
            yield Sheet(patient.id, patient_folder(job.out, patient.id), blocks, [100 * chance, missed])

    blocks = bind(sheets(), ["Probability of a trade-off (%)", "Objectives missed"], job.frame)
    write_csv(job.out / "predictions.csv", ["patient_id", "prediction", "objectives_missed"], rows)
    blocks += [Heading("What is predicted"), _meaning(job.settings)]
    whose = "plans of this site's cohort" if job.reference else "of these patients"
    if len(many := [features for _, features in job.reference] or plans) >= _FEWEST_TO_PLOT:
        blocks += [Heading("What drives the model"), *many_plans(job.model, job.settings, many, whose)]
    return blocks


def _meaning(settings: Settings) -> Block:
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
    learners = min((one.settings for one in results.models.values()), key=lambda settings: settings.noisy).learners
    rows = [
        [arm, learner_of(one.model.weights, one.settings).label, *one.model.inner_aucs.tolist()]
        for arm, one in results.models.items()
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


def _verdict(chance: float, features: Features, settings: Settings) -> Block:
    subject = "this plan makes" if settings.mode == "review" else "a plan for this anatomy will make"
    text = f"The model's probability that {subject} a trade-off is {chance:.0%}."
    if settings.label is None and not np.isnan(label := features.label[0]):
        fact = (
            "misses a target objective, so it does make one"
            if label
            else "meets its target objectives, so it makes none"
        )
        return (Notice if label else Text)(f"{text} The plan {fact}.")
    return (Notice if chance >= 0.5 else Text)(text)


def _objectives(imaging: Imaging, settings: Settings) -> tuple[str, list[Block]]:
    """Those that the plan misses, and the table of all."""
    if imaging.dose is None:
        return "no dose", [Notice(f"The dose was not used: {imaging.dose_fault}")] * bool(imaging.dose_fault)
    rows: list[list[Cell]] = []
    for objective in settings.parsed:
        if found := objective.achieved(imaging):
            structure, value = found
            deviation = objective.deviation_percent(value)
            rows.append(
                [str(objective), structure.name, value, deviation, "missed" if objective.missed(deviation) else "met"]
            )
        else:
            rows.append([str(objective), "not contoured, or outside the dose grid", None, None, None])
    missed = "; ".join(str(row[0]) for row in rows if row[-1] == "missed")
    headers = ["Objective", "Structure", "Plan", "From the limit (%)", "Result"]
    return missed or "none", [Table("objectives", headers, rows, 1)]


def _reasons(job: Job, patient: Patient, features: Features) -> list[Block]:
    explanation, labels = explain(job.model, job.settings, features), names(job.settings)
    rows: list[Sequence[Cell]] = [["A typical plan", None, 100 * explanation.base]]
    rows += zip(labels, features.values.tolist(), (100 * explanation.values).tolist(), strict=True)
    targets = ", ".join(f"{one.name} at {one.prescription_gy:g} Gy" for one in patient.require_imaging().targets)
    return [
        Heading("Why?"),
        one_plan(explanation, features, job.settings, "SHAP values: from a typical plan's probability to this one's."),
        Table("reasons", ["Feature", "Value", "Adds to the probability (points)"], rows, 1),
        Text("\n".join([f"The targets: {targets}.", *patient.notes])),
        Heading("The most similar past plans"),
        _similar(job, patient.id, features),
    ]


def _similar(job: Job, patient_id: str, features: Features) -> Block:
    past = [
        (other, plan)
        for other, plan in job.reference
        if other != patient_id and not np.array_equal(plan.inputs, features.inputs)
    ]
    if not past:
        return Text("They come from this site's own patients. Name one of its cohorts with --cohort.")
    (closest,), (distances,) = nearest(np.array([plan.inputs for _, plan in past]), features.inputs, _SIMILAR_PLANS)
    rows: list[list[Cell]] = [
        [other, distance, "yes" if plan.label[0] else "no", float(plan.values[0])]
        for (other, plan), distance in zip((past[index] for index in closest), distances.tolist(), strict=True)
    ]
    return Table("similar", ["Patient", "Distance (standard deviations)", "Trade-off", names(job.settings)[0]], rows, 1)
