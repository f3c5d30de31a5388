"""A new patient's risk, the clinical factors behind it, and a map of where the dose mattered."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from rtfed.arrays import FloatArray
from rtfed.federation.task import PredictionJob
from rtfed.report.charts import Chart, reasons_plot
from rtfed.report.files import Cell, write_csv
from rtfed.report.folder import patient_folder
from rtfed.report.page import Block, Heading, Plot, Table, Text
from rtfed.report.sheets import Sheet, bind
from rtfed.schema.patient import Patient
from rtfed.schema.prediction import Risk
from rtfed.tabular.rows import as_text
from rtfed.tasks.pneumonitis.features import MEAN_DOSE_UNIT_GY, REGIONAL, Features, organ_dose
from rtfed.tasks.pneumonitis.model import Model, explained, predictors
from rtfed.tasks.pneumonitis.settings import Settings


@dataclass(frozen=True, eq=False, kw_only=True)
class MappedRisk(Risk):
    """`by_model` leaves out the dosiomic baselines, whose features are not computed for a new patient."""

    mean_dose_gy: float
    v20_percent: float
    factors: Mapping[str, float]
    """By column, the largest first: how much its value adds to the log odds, against the training patients' mean."""
    dose_map: FloatArray
    """What the dose in each voxel of the study's box adds to the log odds, against no dose."""


def prediction(model: Model, patient: Patient, features: Features, settings: Settings) -> MappedRisk:
    name, weights = next(iter(model.fitted().items()))
    weights = weights.view()
    weights.flags.writeable = False  # A network is then loaded once.
    member = explained(name, settings)
    risk, usual = member.risk(name), member.usual_clinical(weights)

    def log_odds(clinical: FloatArray) -> float:
        return float(logit(np.clip(risk(replace(features, clinical=clinical), weights), 1e-12, 1 - 1e-12)))

    actual, columns = log_odds(features.clinical), np.array([item.column for item in settings.inputs])
    factors = {
        column: actual - log_odds(np.where(columns == column, usual, features.clinical))
        for column in dict.fromkeys(columns.tolist())
    }
    probability, dose = risk(features, weights), REGIONAL.unpack(features.regional)
    _, *baselines = predictors(model, settings)
    risks = {baseline.name: baseline.risk(features, baseline.weights) for baseline in baselines}
    others = {baseline: value for baseline, value in risks.items() if not np.isnan(value)}
    return MappedRisk(
        probability=probability,
        by_model={name: probability, **others} if others else {},
        mean_dose_gy=float(MEAN_DOSE_UNIT_GY * dose.mean_dose),
        v20_percent=float(100 * dose.v20),
        factors=dict(sorted(factors.items(), key=lambda item: -abs(item[1]))),
        dose_map=member.dose_map(weights, features, organ_dose(patient.require_imaging(), settings)),
    )


def predict(job: PredictionJob[Settings, Features, Model]) -> list[Block]:
    rows: list[list[Cell]] = []

    def sheets() -> Iterator[Sheet]:
        for patient, features in job.patients:
            found = prediction(job.model, patient, features, job.settings)
            mean_gy, v20, strongest = found.mean_dose_gy, found.v20_percent, next(iter(found.factors))
            rows.append([patient.id, round(found.probability, 6), round(mean_gy, 2), round(v20, 2), strongest])
            blocks = [
                Text(
                    f"The predicted risk of {job.settings.endpoint} is {found.probability:.1%}. The organ's mean dose"
                    f" is {mean_gy:.1f} Gy, and its V20 is {v20:.0f}%. What follows shows what the model responds to,"
                    " which need not be a cause."
                ),
                Heading("Where the dose mattered"),
                _map(found, features, job.settings),
                Heading("Clinical factors"),
                *_factors(found, patient, job.settings),
            ]
            summary: list[Cell] = [100 * found.probability, mean_gy, v20, strongest]
            yield Sheet(patient.id, patient_folder(job.out, patient.id), blocks, summary)

    body = bind(sheets(), ["Risk (%)", "Mean dose (Gy)", "V20 (%)", "Strongest clinical factor"], job.frame)
    headers = ["patient_id", "prediction", "mean_dose_gy", "v20_percent", "strongest_factor"]
    write_csv(job.out / "predictions.csv", headers, rows)
    return body


def _factors(found: MappedRisk, patient: Patient, settings: Settings) -> list[Block]:
    columns = settings.table.columns
    shown = {name: as_text(patient.clinical.get(name), columns[name], digits=6) for name in found.factors}
    parts = {f"{name} = {shown[name]}": effect for name, effect in found.factors.items()}
    caption = "Each value against the training patients' mean, with all else as it is. Orange raises the risk."
    rows: list[list[Cell]] = [[name, shown[name], float(np.exp(effect))] for name, effect in found.factors.items()]
    return [
        reasons_plot(parts, "Change in the log odds", caption, start=None, decimals=2),
        Table("factors", ["Column", "Value", "Multiplies the odds by"], rows),
    ]


def _map(found: MappedRisk, features: Features, settings: Settings) -> Plot:
    organ, dose_gy = features.organ.astype(np.float32), features.dose_gy.astype(np.float32)
    views = {"From the front": (1, "lower", "foot to head"), "From the feet": (0, "upper", "back to front")}
    per_cm2 = 100 / settings.network.voxel_mm**2
    caption = (
        "Above, the dose in the organ. Below, how much it adds to the log odds against no dose at all: red raises the"
        f" risk. In all it adds {float(found.dose_map.sum()):.2f}."
    )
    with Chart(caption, inches=(7.5, 5.6)) as chart:
        panels = chart.figure.subplots(2, 2)
        means, effects = [], []
        for axis, *_ in views.values():
            depth = organ.sum(axis=axis)
            outside = depth < 0.03 * depth.max()
            means.append(np.ma.masked_where(outside, dose_gy.sum(axis=axis) / np.maximum(depth, 1e-6)))
            effects.append(np.ma.masked_where(outside, found.dose_map.sum(axis=axis) * per_cm2))
        highest, largest = (max(1e-6, *(float(np.abs(image).max()) for image in row)) for row in (means, effects))
        rows = [
            (means, "viridis", 0, highest, "Mean dose along the view (Gy)"),
            (effects, "RdBu_r", -largest, largest, "Log odds added, per cm²"),
        ]
        for row, (images, colours, low, high, label) in zip(panels, rows, strict=True):
            for axes, image, (title, (_, origin, upwards)) in zip(row, images, views.items(), strict=True):
                shown = axes.imshow(image, colours, origin=origin, vmin=low, vmax=high)
                axes.set(title=title, xticks=[], yticks=[], xlabel="patient's right to left", ylabel=upwards)
                axes.set_facecolor("#d9d9d9")
            chart.figure.colorbar(shown, ax=row, label=label, shrink=0.85)
    return chart.plot
