"""The study's model beside every baseline."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from rtfed.arrays import BoolArray
from rtfed.dosimetry import radiomics
from rtfed.federation.task import Results
from rtfed.report.files import Cell
from rtfed.report.page import Block, Heading, Notice, Table, Text
from rtfed.report.plots import ARM_COLOURS, plot
from rtfed.schema.scores import Scores
from rtfed.scores import binary
from rtfed.scores.delong import delong_p, placements
from rtfed.scores.kaplan_meier import Z95
from rtfed.tasks.pneumonitis.features import Features
from rtfed.tasks.pneumonitis.model import Model, Predictor, predictors
from rtfed.tasks.pneumonitis.settings import Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FOR_DETAIL = ("federated", "pooled", "private", "alone", "adapted")


def report(results: Results[Settings, Features, Model]) -> list[Block]:
    by_arm = {arm: predictors(fitted.model, fitted.settings) for arm, fitted in results.models.items()}
    if not by_arm:
        return []
    arm = next((arm for arm in _FOR_DETAIL if arm in by_arm), next(iter(by_arm)))
    scores = results.scores[arm]
    return [
        Heading("Every model"),
        Text(
            "An arm's score is that of its own model: "
            + "; ".join(f"{models[0].label} for {name}" for name, models in by_arm.items())
            + "."
        ),
        _overview(by_arm, results.scores),
        *_best_possible(results.held_out),
        *_lacking(results, arm),
        Heading(f"The {arm} models in detail"),
        *_detail(by_arm[arm], scores, results.held_out),
        *_roc(by_arm[arm], scores),
        *_calibration(results.scores),
    ]


def _value(scores: Scores, name: str) -> float | None:
    return scores[name].value if name in scores else None


def _overview(by_arm: Mapping[str, Sequence[Predictor]], scores: Mapping[str, Scores]) -> Table:
    longest_first = sorted(by_arm.values(), key=len, reverse=True)
    labels = {model.name: model.label for models in longest_first for model in models}
    rows = [[label, *(_value(scores[arm], f"auc/{name}") for arm in scores)] for name, label in labels.items()]
    return Table("models", ["AUC", *scores], rows, decimals=3)


def _events(held_out: Sequence[Features]) -> BoolArray:
    return np.array([patient.event > 0.5 for patient in held_out], np.bool_)


def _best_possible(held_out: Sequence[Features]) -> list[Block]:
    risks, events = np.array([patient.true_risk for patient in held_out]), _events(held_out)
    if not np.isfinite(risks).all() or len(set(events)) < 2:
        return []
    return [
        Notice(
            f"The outcomes are simulated, so each patient's true risk is known. On {len(held_out)} held-out patients"
            f" it has an AUC of {placements(risks, events)[0].mean():.3f}, which no model can beat except by chance."
        )
    ]


def _lacking(results: Results[Settings, Features, Model], arm: str) -> list[Block]:
    fitted, scores = results.models[arm], results.scores[arm]
    wanted = [name for name in fitted.settings.members if name.startswith("dosiomic")]
    if fitted.settings.noisy:
        return [
            Text("Each baseline takes a part of the privacy budget, so a private study has few unless it lists more.")
        ]
    if wanted and wanted[0] not in fitted.model.fitted():
        return [Notice(f"The dosiomic baselines are missing. {radiomics.INSTALL}")]
    if wanted and _value(scores, f"patients/{wanted[0]} SVM") != _value(scores, "patients"):
        return [Notice(f"The dosiomic baselines leave out the patients of some sites. {radiomics.INSTALL}")]
    return []


def _detail(models: Sequence[Predictor], scores: Scores, held_out: Sequence[Features]) -> list[Block]:
    risks = [np.array([model.risk(patient, model.weights) for patient in held_out]) for model in models]
    rows: list[list[Cell]] = []
    for model, risk in zip(models, risks, strict=True):
        auc, error, accuracy, brier = (
            _value(scores, f"{key}/{model.name}") for key in ("auc", "auc_se", "accuracy", "brier")
        )
        ends = [None, None] if auc is None or error is None else np.clip([auc - Z95 * error, auc + Z95 * error], 0, 1)
        p = np.nan if risk is risks[0] else delong_p(risks[0], risk, _events(held_out))
        rows.append([model.label, auc, *ends, accuracy, brier, "below 0.001" if p < 0.001 else p])
    headers = ["Model", "AUC", "95% from", "to", "Accuracy", "Brier score", "DeLong's p"]
    test = (
        f"DeLong's test compares each AUC with that of the first row, on {len(held_out)} held-out patients, with no"
        " correction for the number of tests."
        if held_out
        else "DeLong's test needs patients' rows, so only a simulation or a site's risk report has it."
    )
    return [Table("detail", headers, rows, decimals=3), Text(f"Accuracy is at a risk of 50%. {test}")]


def _roc(models: Sequence[Predictor], scores: Scores) -> list[Block]:
    curves = {model: curve for model in models if (curve := binary.roc(scores, f"/{model.name}")) is not None}
    dosiomic = [model for model in curves if model.name.startswith("dosiomic")]
    groups = [[model for model in curves if model not in dosiomic], *([dosiomic] if dosiomic else [])]

    def draw(figure: "Figure") -> None:
        for axes, group in zip(figure.subplots(1, len(groups), squeeze=False)[0], groups, strict=True):
            axes.plot([0, 1], [0, 1], ":", color="grey")
            for model in group:
                width = 2 if model is models[0] else 1
                axes.plot(binary.FALSE_POSITIVE_RATES, curves[model], label=model.label, linewidth=width)
            axes.set(xlabel="1 - specificity", ylabel="Sensitivity", aspect=1)
            axes.legend(loc="lower right", fontsize=7)

    return [plot(draw, "ROC curves on the held-out patients.", inches=(8, 4))] if curves else []


def _calibration(by_arm: Mapping[str, Scores]) -> list[Block]:
    groups = {arm: found for arm, scores in by_arm.items() if (found := binary.calibration(scores))}

    def draw(figure: "Figure") -> None:
        axes = figure.subplots()
        axes.plot([0, 1], [0, 1], ":", color="grey")
        for arm in groups:
            points = [(group.predicted, group.observed.value) for group in groups[arm]]
            axes.plot(*zip(*points, strict=True), "o-", color=ARM_COLOURS[arm], label=arm, markersize=4)
        axes.set(xlabel="Predicted risk", ylabel="Share with the event", aspect=1)
        axes.legend()

    caption = "Calibration of each arm's own model. A point is a group of patients with about the same predicted risk."
    return [plot(draw, caption, inches=(5, 4))] if groups else []
