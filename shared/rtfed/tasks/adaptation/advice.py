"""What `rtfed predict` gives for each patient: a dose, or the reason for none, and the curves behind it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit, ndtri

from rtfed.arrays import FloatArray
from rtfed.federation.task import PredictionJob
from rtfed.report.files import Cell, write_csv
from rtfed.report.folder import patient_folder
from rtfed.report.page import Block, Notice, Plot, Table, Text
from rtfed.report.plots import plot
from rtfed.report.sheets import Sheet, bind
from rtfed.schema.patient import Patient
from rtfed.tasks.adaptation.courses import ACTIONS_GY, DOSING, FRACTIONS, GIVEN, RATE, Course
from rtfed.tasks.adaptation.environment import Outlook
from rtfed.tasks.adaptation.features import by_visit
from rtfed.tasks.adaptation.model import Model
from rtfed.tasks.adaptation.scaling import scaled
from rtfed.tasks.adaptation.settings import DOSE, GEUDS, Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NO_ADVICE = "This is research, and no treatment advice. No trial has shown that these doses help a patient."
MOST_PAGES = 100
"""Later patients of a table are in the CSV files only."""
_BAND = float(ndtri(0.9))
_UNFAMILIAR = 4.0
_CHANCES = ("control", "control_low", "control_high", "risk", "risk_low", "risk_high")
_CURVES = ("dose_per_fraction_gy", "total_gy", *_CHANCES, "tumour_geud_gy", "lung_geud_gy", "expected_reward")


@dataclass(frozen=True, eq=False)
class Advice:
    outlook: Outlook
    choice: int | None
    curves: FloatArray
    """For each dose, the columns of `_CURVES`. A dose that does not qualify has no reward."""
    notes: list[str]


def advise(model: Model, settings: Settings, patient: Patient, course: Course) -> Advice:
    outlook = model.environment(settings).outlook(course)
    choice, dqn, *_ = map(int, model.choices(outlook))
    # Neither chance falls as the dose rises, so a bound at one dose holds for the doses on one side of it too.
    low = np.maximum.accumulate(outlook.log_odds - _BAND * outlook.sd)
    high = np.minimum.accumulate((outlook.log_odds + _BAND * outlook.sd)[::-1])[::-1]
    bands = expit(np.stack([outlook.log_odds, low, high], axis=-1)).reshape(-1, len(_CHANCES))
    totals_gy = FRACTIONS * (course.dose_gy[:2].sum() + ACTIONS_GY)
    curves = np.column_stack([ACTIONS_GY, totals_gy, bands, outlook.geud_gy, outlook.reward * outlook.allowed])
    notes = []
    if not model.received.any():
        choice = dqn = -1
        notes.append("No dose qualifies: the model's training patients were too few to show through its noise.")
    elif not outlook.in_range.any():
        notes.append("No dose qualifies: none keeps the total within {:g} to {:g} Gy.".format(*settings.total_gy))
    elif choice < 0:
        lowest = outlook.in_range.argmax()
        notes.append(
            f"No dose qualifies: even {ACTIONS_GY[lowest]:.1f} Gy, the lowest in the protocol's range, has a predicted"
            f" pneumonitis risk of {outlook.chances[lowest, 1]:.1%}, above the limit of {settings.risk_limit:.1%}."
        )
    elif not model.received[choice]:
        notes.append("No patient in training is known to have received this dose.")
    if choice != dqn:
        notes.append(f"The dose is the search's: the Q-network's {ACTIONS_GY[dqn]:.1f} Gy is expected to do worse.")
    return Advice(outlook, choice if choice >= 0 else None, curves, [*notes, *_gaps(model, settings, patient, course)])


def deliver(job: PredictionJob[Settings, Course, Model]) -> list[Block]:
    predictions: list[list[Cell]] = []
    curves: list[list[Cell]] = []

    def sheets() -> Iterator[Sheet]:
        for patient, course in job.patients:
            advice = advise(job.model, job.settings, patient, course)
            rows = advice.curves.round(4).tolist()
            chosen = [None] * len(_CURVES) if advice.choice is None else rows[advice.choice]
            predictions.append([patient.id, *chosen, " ".join(advice.notes)])
            flags = zip(rows, advice.outlook.allowed, job.model.received, strict=True)
            curves.extend([patient.id, *row, int(allowed), int(received)] for row, allowed, received in flags)
            if len(predictions) <= MOST_PAGES:
                folder = patient_folder(job.out, patient.id)
                summary = [chosen[0], chosen[2], chosen[5], " ".join(advice.notes)]
                yield Sheet(patient.id, folder, _blocks(advice, job.model, job.settings), summary)

    blocks = bind(sheets(), ["Gy per fraction", "Control", "Pneumonitis", "Notes"], job.frame)
    write_csv(job.out / "predictions.csv", ["patient_id", "prediction", *_CURVES[1:], "notes"], predictions)
    write_csv(job.out / "curves.csv", ["patient_id", *_CURVES, "qualifies", "received_in_training"], curves)
    if len(predictions) > MOST_PAGES:
        blocks.append(Text(f"These are the first {MOST_PAGES}; predictions.csv and curves.csv have all the patients."))
    return blocks if len(predictions) == 1 else [Notice(NO_ADVICE), *blocks]


def _gaps(model: Model, settings: Settings, patient: Patient, course: Course) -> Iterator[str]:
    recorded = by_visit(patient, [DOSE, *GEUDS])
    if np.isnan(recorded[:2, 0]).any():
        yield f"One of the first two doses per fraction is missing; both are taken to be {course.dose_gy[0]:g} Gy."
    if np.isnan(recorded[2, 1:]).any():
        yield "A gEUD of week 4 is missing, and was carried forward from week 2."
    slots = {slot: column for slot, column in enumerate(model.chosen.tolist()) if column < len(settings.columns)}
    if missing := [settings.columns[column] for column in slots.values() if np.isnan(course.markers[2, column])]:
        yield f"Missing in week 4, which widens the bands: {', '.join(missing)}."
    far = np.abs(scaled(course, model.scaling(settings).recipe)[0][2, : DOSING + 2 * settings.slots + GIVEN])
    odd = [settings.columns[c] for slot, c in slots.items() if far[DOSING + 2 * slot :][:2].max() > _UNFAMILIAR]
    odd += [name for name, distance in zip(GEUDS, far[RATE], strict=True) if distance > _UNFAMILIAR]
    if odd:
        yield f"Far from the patients in training, so check the value and its unit: {', '.join(odd)}."


def _blocks(advice: Advice, model: Model, settings: Settings) -> list[Block]:
    blocks: list[Block] = [Notice(NO_ADVICE)]
    if advice.choice is not None:
        dose_gy, total_gy, *chances = advice.curves[advice.choice]
        control, risk = ("{:.1%} (80% band: {:.1%} to {:.1%})".format(*chances[at : at + 3]) for at in (0, 3))
        blocks.append(
            Text(
                f"The model's dose is {dose_gy:.1f} Gy per fraction for the last ten fractions, {total_gy:.1f} Gy in"
                f" all.\nPredicted local control: {control}.\nPredicted pneumonitis: {risk}."
            )
        )
    headers = ["Gy per fraction", "Total (Gy)", "Control", "Pneumonitis", "Tumour gEUD", "Lung gEUD", "Expected reward"]
    rows = advice.curves[::5][:, [0, 1, 2, 5, 8, 9, 10]].tolist()
    return [*blocks, *map(Notice, advice.notes), _curves(advice, model, settings), Table("doses", headers, rows)]


def _curves(advice: Advice, model: Model, settings: Settings) -> Plot:
    def draw(figure: "Figure") -> None:
        panels = figure.subplots(1, 2)
        for axes, at, title in zip(panels, (2, 5), ("Local control (%)", "Pneumonitis (%)"), strict=True):
            middle, low, high = 100 * advice.curves[:, at : at + 3].T
            axes.fill_between(ACTIONS_GY, low, high, color="#0072b2", alpha=0.2, linewidth=0, label="80% band")
            axes.plot(ACTIONS_GY, middle, color="#0072b2")
            for marked, height, style in (
                (~advice.outlook.in_range, 100, {"color": "0.9", "label": "outside the total-dose range", "zorder": 0}),
                (model.received == 0, 3, {"color": "#d55e00", "label": "no one in training is known to have had it"}),
            ):
                axes.bar(ACTIONS_GY, height * marked, width=0.1, linewidth=0, **style)
            if advice.choice is not None:
                axes.axvline(ACTIONS_GY[advice.choice], color="black", label="the model's dose")
            axes.set(title=title, xlim=(0.95, 5.05), ylim=(0, 100), xlabel="Gy per fraction, last ten fractions")
        panels[1].axhline(100 * settings.risk_limit, color="black", linestyle=":", label="risk limit")
        figure.legend(*panels[1].get_legend_handles_labels(), loc="outside lower center", ncols=3)

    return plot(draw, "The bands show how unsure the model is. The risk's widens at lung doses that few patients had.")
