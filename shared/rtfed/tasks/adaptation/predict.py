"""What `rtfed predict` gives for each patient: a dose, or the reason for none, and the curves behind it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtri

from rtfed.arrays import BoolArray, FloatArray
from rtfed.federation.task import PredictionJob
from rtfed.report.charts import Chart
from rtfed.report.files import Cell, write_csv
from rtfed.report.folder import patient_folder
from rtfed.report.page import Block, Notice, Plot, Table, Text
from rtfed.report.sheets import Sheet, bind
from rtfed.schema.patient import Patient
from rtfed.schema.prediction import DoseAdvice
from rtfed.tasks.adaptation.features import by_visit
from rtfed.tasks.adaptation.methods.courses import ACTIONS_GY, CHANGES, FRACTIONS, LEVELS, RATE, Course, variables
from rtfed.tasks.adaptation.methods.scaling import scaled
from rtfed.tasks.adaptation.model import Model
from rtfed.tasks.adaptation.settings import DOSE, GEUDS, Settings

NO_ADVICE = "This is research, and no treatment advice. No trial has shown that these doses help a patient."
MOST_PAGES = 100
"""Later patients of a table are in the CSV files only."""
_HALF_WIDTH_SD = float(ndtri(0.9))
_UNFAMILIAR_SD = 4.0


class Curves(NamedTuple):
    """For each of the 41 doses. The chances have 80% bands, and a dose that does not qualify has no reward."""

    dose_per_fraction_gy: FloatArray
    total_gy: FloatArray
    control: FloatArray
    control_low: FloatArray
    control_high: FloatArray
    risk: FloatArray
    risk_low: FloatArray
    risk_high: FloatArray
    tumour_geud_gy: FloatArray
    lung_geud_gy: FloatArray
    expected_reward: FloatArray


@dataclass(frozen=True, eq=False, kw_only=True)
class Advice(DoseAdvice):
    curves: Curves
    choice: int | None
    """Where the advised dose is in the curves."""
    in_range: BoolArray
    qualifies: BoolArray
    """For each dose, whether the total is in the protocol's range, and whether the risk is within the limit as well."""


def prediction(model: Model, patient: Patient, course: Course, settings: Settings) -> Advice:
    return _advice(model, patient, course, settings, advises=True)


def _advice(model: Model, patient: Patient, course: Course, settings: Settings, *, advises: bool) -> Advice:
    """Unless the model `advises`, the chances are given, but no dose qualifies and none has a reward."""
    outlook = model.outlook(course, settings)
    choice, dqn, *_ = map(int, model.choices(outlook))
    # Neither chance falls as the dose rises, so a bound at one dose holds for the doses on one side of it too.
    low = np.maximum.accumulate(outlook.log_odds - _HALF_WIDTH_SD * outlook.sd)
    high = np.minimum.accumulate((outlook.log_odds + _HALF_WIDTH_SD * outlook.sd)[::-1])[::-1]
    control, risk = expit([outlook.log_odds, low, high]).transpose(2, 0, 1)
    qualifies = outlook.allowed & advises
    totals_gy, rewards = FRACTIONS * (course.dose_gy[:2].sum() + ACTIONS_GY), outlook.reward * qualifies
    curves = Curves._make([ACTIONS_GY.copy(), totals_gy, *control, *risk, *outlook.geud_gy.T, rewards])
    notes = []
    if not advises:
        choice = dqn = -1
        notes.append("No dose is given: the model has not been shown to beat the untrained one.")
    elif not model.received.any():
        choice = dqn = -1
        notes.append("No dose qualifies: too few patients in training are known to have received any one dose.")
    elif not outlook.in_range.any():
        notes.append("No dose qualifies: none keeps the total within {:g} to {:g} Gy.".format(*settings.total_gy))
    elif choice < 0:
        lowest = outlook.in_range.argmax()
        notes.append(
            f"No dose qualifies: even {ACTIONS_GY[lowest]:.1f} Gy, the lowest in the protocol's range, has a predicted"
            f" pneumonitis risk of {curves.risk[lowest]:.1%}, above the limit of {settings.risk_limit:.1%}."
        )
    elif not model.received[choice]:
        notes.append("Few patients in training, or none, are known to have received this dose.")
    if choice != dqn:
        notes.append(f"The dose is the search's: the Q-network's {ACTIONS_GY[dqn]:.1f} Gy is expected to do worse.")
    return Advice(
        gy_per_fraction=float(ACTIONS_GY[choice]) if choice >= 0 else None,
        total_gy=float(totals_gy[choice]) if choice >= 0 else None,
        notes=(*notes, *_gaps(model, patient, course, settings)),
        curves=curves,
        choice=choice if choice >= 0 else None,
        in_range=outlook.in_range,
        qualifies=qualifies,
    )


def predict(job: PredictionJob[Settings, Course, Model]) -> list[Block]:
    predictions: list[list[Cell]] = []
    curves: list[list[Cell]] = []
    columns = Curves._fields

    def sheets() -> Iterator[Sheet]:
        for patient, course in job.patients:
            advice = _advice(job.model, patient, course, job.settings, advises=job.advises)
            rows, notes = np.transpose(advice.curves).round(4).tolist(), " ".join(advice.notes)
            chosen = Curves._make([None] * len(columns) if advice.choice is None else rows[advice.choice])._asdict()
            predictions.append([patient.id, *chosen.values(), notes])
            flags = zip(rows, advice.qualifies, job.model.received, strict=True)
            curves.extend([patient.id, *row, int(qualifies), int(received)] for row, qualifies, received in flags)
            if len(predictions) <= MOST_PAGES:
                summary = [chosen["dose_per_fraction_gy"], chosen["control"], chosen["risk"], notes]
                page = _page(advice, job.model, job.settings)
                yield Sheet(patient.id, patient_folder(job.out, patient.id), page, summary)

    blocks = bind(sheets(), ["Gy per fraction", "Control", "Pneumonitis", "Notes"], job.frame)
    write_csv(job.out / "predictions.csv", ["patient_id", "prediction", *columns[1:], "notes"], predictions)
    write_csv(job.out / "curves.csv", ["patient_id", *columns, "qualifies", "received_in_training"], curves)
    if len(predictions) > MOST_PAGES:
        blocks.append(Text(f"These are the first {MOST_PAGES}; predictions.csv and curves.csv have all the patients."))
    return blocks if len(predictions) == 1 else [Notice(NO_ADVICE), *blocks]


def _gaps(model: Model, patient: Patient, course: Course, settings: Settings) -> Iterator[str]:
    if np.isnan(by_visit(patient, [DOSE])[:2]).any():
        yield f"One of the first two doses per fraction is missing; both are taken to be {course.dose_gy[0]:g} Gy."
    if np.isnan(by_visit(patient, GEUDS)[2]).any():
        yield "A gEUD of week 4 is missing, and was carried forward from week 2."
    columns = model.columns(settings)
    if missing := [settings.columns[column] for column in columns.values() if np.isnan(course.markers[2, column])]:
        yield f"Missing in week 4, which widens the bands: {', '.join(missing)}."
    state = variables(settings.slots).unpack(scaled(course, model.scaling(course.columns).recipe)[0][2]).state
    far = np.abs(state) > _UNFAMILIAR_SD
    odd = [settings.columns[column] for slot, column in columns.items() if far[LEVELS][slot] or far[CHANGES][slot]]
    odd += [name for name, is_far in zip(GEUDS, far[RATE], strict=True) if is_far]
    if odd:
        yield f"Far from the patients in training, so check the value and its unit: {', '.join(odd)}."


def _page(advice: Advice, model: Model, settings: Settings) -> list[Block]:
    blocks: list[Block] = [Notice(NO_ADVICE)]
    if advice.choice is not None:
        chosen = Curves._make(np.transpose(advice.curves)[advice.choice])
        text = (
            "The model's dose is {dose_per_fraction_gy:.1f} Gy per fraction for the last ten fractions, {total_gy:.1f}"
            " Gy in all.\nPredicted local control: {control:.1%} (80% band: {control_low:.1%} to {control_high:.1%})."
            "\nPredicted pneumonitis: {risk:.1%} (80% band: {risk_low:.1%} to {risk_high:.1%})."
        )
        blocks.append(Text(text.format_map(chosen._asdict())))
    headers = ["Gy per fraction", "Total (Gy)", "Control", "Pneumonitis", "Tumour gEUD", "Lung gEUD", "Expected reward"]
    shown = [curve[::5] for name, curve in advice.curves._asdict().items() if not name.endswith(("_low", "_high"))]
    table = Table("doses", headers, np.transpose(shown).tolist())
    return [*blocks, *map(Notice, advice.notes), _chances(advice, model, settings), table]


def _chances(advice: Advice, model: Model, settings: Settings) -> Plot:
    caption = "The bands show how unsure the model is. The risk's widens at lung doses that few patients had."
    with Chart(caption) as chart:
        panels, curves = chart.panels(2), advice.curves
        bands = {
            "Local control (%)": (curves.control, curves.control_low, curves.control_high),
            "Pneumonitis (%)": (curves.risk, curves.risk_low, curves.risk_high),
        }
        for axes, (title, (middle, low, high)) in zip(panels, bands.items(), strict=True):
            axes.fill_between(ACTIONS_GY, 100 * low, 100 * high, color="#0072b2", alpha=0.2, lw=0, label="80% band")
            axes.plot(ACTIONS_GY, 100 * middle, color="#0072b2")
            for marked, height, style in (
                (~advice.in_range, 100, {"color": "0.9", "label": "outside the total-dose range", "zorder": 0}),
                (model.received == 0, 3, {"color": "#d55e00", "label": "few or none had it in training"}),
            ):
                axes.bar(ACTIONS_GY, height * marked, width=0.1, linewidth=0, **style)
            if advice.gy_per_fraction is not None:
                axes.axvline(advice.gy_per_fraction, color="black", label="the model's dose")
            axes.set(title=title, xlim=(0.95, 5.05), ylim=(0, 100), xlabel="Gy per fraction, last ten fractions")
        panels[1].axhline(100 * settings.risk_limit, color="black", linestyle=":", label="risk limit")
        chart.figure.legend(*panels[1].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return chart.plot
