"""The study's model beside every baseline."""

from collections.abc import Mapping, Sequence

import numpy as np

from rtfed.arrays import BoolArray
from rtfed.dosimetry import radiomics
from rtfed.federation.task import Results
from rtfed.report.cells import NOTE
from rtfed.report.charts import roc_and_calibration
from rtfed.report.files import Cell
from rtfed.report.page import Block, Heading, Notice, Table, Text
from rtfed.schema.scores import Scores, around, value_of
from rtfed.scores.delong import delong_p, placements
from rtfed.tasks.pneumonitis.features import Features
from rtfed.tasks.pneumonitis.model import Model, Predictor, predictors
from rtfed.tasks.pneumonitis.settings import Settings

_CHOICE = "Each site chooses its own for alone and adapted; these are the first site's. Compare arms along a row."


def report(results: Results[Settings, Features, Model]) -> list[Block]:
    by_arm = {
        arm: [
            model
            for model in predictors(fitted.model, fitted.settings)
            if not model.is_baseline or _scores_of(model, results.scores[arm])
        ]
        for arm, fitted in results.models.items()
    }
    arm, _, settings = results.shown(exact=True)
    by_model = {model: _scores_of(model, results.scores[arm]) for model in by_arm[arm]}
    dosiomic = {model.label: scores for model, scores in by_model.items() if model.name.startswith("dosiomic")}
    others = {model.label: scores for model, scores in by_model.items() if model.label not in dosiomic}
    main_models = "; ".join(f"{models[0].label} for {name}" for name, models in by_arm.items())
    longest_first = sorted(by_arm.values(), key=len, reverse=True)
    labels = {model.name: model.label for models in longest_first for model in models}
    aucs = [(label, *results.values(f"auc/{name}")) for name, label in labels.items()]
    return [
        Heading("Every model"),
        Text(f"An arm's score is that of its own model: {main_models}. {_CHOICE if 'alone' in by_arm else ''}".strip()),
        Table("models", ["AUC", *results.scores], aucs, decimals=3),
        *_best_possible(results.held_out),
        *_lacking(results, arm),
        *([Text(NOTE)] if not settings.noisy and not results.held_out else []),
        Heading(f"The {arm} models in detail"),
        *_detail(by_model, results.held_out),
        *roc_and_calibration(others, f"the {arm} models"),
        *roc_and_calibration(dosiomic, f"the {arm} dosiomic models"),
        *roc_and_calibration(results.scores, "each arm's own model"),
    ]


def _scores_of(model: Predictor, scores: Scores) -> Scores:
    return {name.partition("/")[0]: score for name, score in scores.items() if name.endswith(f"/{model.name}")}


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
    if wanted and value_of(scores, f"patients/{wanted[0]} SVM") != value_of(scores, "patients"):
        return [Notice(f"The dosiomic baselines leave out the patients of some sites. {radiomics.INSTALL}")]
    return []


def _detail(by_model: Mapping[Predictor, Scores], held_out: Sequence[Features]) -> list[Block]:
    risks = [np.array([model.risk(patient, model.weights) for patient in held_out]) for model in by_model]
    rows: list[list[Cell]] = []
    for (model, scores), risk in zip(by_model.items(), risks, strict=True):
        area = scores.get("auc")
        auc = around(area.value, area.error, 0, 1) if area and area.error else (value_of(scores, "auc"), None, None)
        accuracy, brier = value_of(scores, "accuracy"), value_of(scores, "brier")
        p = np.nan if risk is risks[0] else delong_p(risks[0], risk, _events(held_out))
        rows.append([model.label, *auc, accuracy, brier, "below 0.001" if p < 0.001 else p])
    headers = ["Model", "AUC", "95% from", "to", "Accuracy", "Brier score", "DeLong's p"]
    test = (
        f"DeLong's test compares each AUC with that of the first row, on {len(held_out)} held-out patients, with no"
        " correction for the number of tests."
        if held_out
        else "DeLong's test needs patients' rows, so only a simulation or a site's risk report has it."
    )
    return [Table("detail", headers, rows, decimals=3), Text(f"Accuracy is at a risk of 50%. {test}")]
