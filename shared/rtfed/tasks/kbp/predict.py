"""What the planner gets for a new patient: one page, and the files to act on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.dosimetry.dvh import MOST_OUTSIDE_PERCENT
from rtfed.exporters.dvh import write_dvhs
from rtfed.federation.task import PredictionJob
from rtfed.report.dvh import COLOURS, Curve, dvh_chart
from rtfed.report.files import Cell, write_csv
from rtfed.report.folder import patient_folder, remove_output
from rtfed.report.page import Block, Heading, Notice, Plot, Stepper, Table, Text
from rtfed.report.sheets import Sheet, bind
from rtfed.report.targets import target_blocks
from rtfed.schema.patient import Imaging, Patient
from rtfed.schema.prediction import DvhBand, Dvhs
from rtfed.tasks.kbp.features import OVERLAP, Features
from rtfed.tasks.kbp.methods import advice, familiarity, tradeoffs
from rtfed.tasks.kbp.methods.predictor import Curves
from rtfed.tasks.kbp.model import Model
from rtfed.tasks.kbp.report import AXIS_OVER_PRESCRIPTION, band_plot
from rtfed.tasks.kbp.settings import Settings
from rtfed.voxel_dose.anatomy import PERCENTS

Job = PredictionJob[Settings, Features, Model]

_OBJECTIVE_HEADERS = ("structure", "type", "dose", "volume", "priority")
_HOT = f"D{advice.NEAR_MAXIMUM}%"
_LEAST_NAMED_SHARE = 0.3
"""Of a direction's largest change."""
_CASES_NAMED = 5
_ADVICE_FILES = ("plan-check.csv", "objectives.csv", "trade-offs.csv", "trade-off-objectives.csv")
_ADVICE_TABLES = ("tables/organs.csv", "tables/objectives.csv")
"""A lone patient's are also in the main folder."""
_NO_DOSE = "There is no dose yet. Export it beside the structures to check the plan against these bands."


@dataclass(frozen=True, eq=False, kw_only=True)
class OrganDvhs(Dvhs):
    warnings: Mapping[str, Sequence[str]]
    """For each organ that is unlike those of the model's patients, how it differs."""
    curves: Curves
    """The same DVHs with a row for each of the study's organs. Only the rows in `names` mean anything."""
    names: Mapping[int, str]
    """The contoured organs as the input spells them, by row."""


def prediction(model: Model, patient: Patient, features: Features, settings: Settings) -> OrganDvhs:
    """The DVH and its 80% band, for each of the study's organs that the patient has."""
    imaging, curves = patient.require_imaging(), model.curves(features, settings)
    names = {row: organ.name for row, name in enumerate(settings.organs) if (organ := imaging.organ(name))}
    structures = {
        name: DvhBand(
            volume_percent=PERCENTS.astype(float),
            dose_gy=curves.dose_gy[row],
            low_gy=curves.low_gy[row],
            high_gy=curves.high_gy[row],
        )
        for row, name in names.items()
    }
    warnings = {name: why for row, name in names.items() if (why := familiarity.warnings(model.ranges, features, row))}
    return OrganDvhs(structures=structures, warnings=warnings, curves=curves, names=names)


def predict(job: Job) -> list[Block]:
    sheets = (_sheet(job, patient, features) for patient, features in job.patients)
    return bind(sheets, ["Could probably be spared more", "Unlike the model's patients"], job.frame)


@dataclass(frozen=True)
class _Case:
    settings: Settings
    features: Features
    curves: Curves
    names: Mapping[int, str]
    folder: Path

    def objectives(self, dose_gy: FloatArray) -> list[list[Cell]]:
        """None allows an organ more than the patient's highest prescription."""
        dose_gy = np.minimum(dose_gy, self.settings.reference_gy * self.features.prescription)
        return [
            [name, "upper", point.limit, round(point.metric.amount), point.priority]
            for row, name in self.names.items()
            for point in advice.objectives(self.settings.organs[row], dose_gy[row], self.features.scalars[row, OVERLAP])
        ]

    def points(self, dose_gy: FloatArray) -> list[list[Cell]]:
        return [
            [name, percent, round(gy, 3)]
            for row, name in self.names.items()
            for percent, gy in zip(PERCENTS.tolist(), dose_gy[row].tolist(), strict=True)
        ]


def _sheet(job: Job, patient: Patient, features: Features) -> Sheet:
    predicted = prediction(job.model, patient, features, job.settings)
    case = _Case(job.settings, features, predicted.curves, predicted.names, patient_folder(job.out, patient.id))
    write_dvhs(predicted, case.folder)
    caption = "Predicted DVHs. Plans for such anatomy lie inside the band at about 80% of the points of a DVH."
    plot = band_plot(case.curves, features, job.settings, case.names, caption)
    if job.advises:
        flagged, check = _plan_check(case, patient.require_imaging())
        body = [*check, plot, *_objectives(case), *_tradeoffs(case, job, patient.id)]
    else:
        flagged, body = "no plan check", [plot]
        for name in (*_ADVICE_FILES, *_ADVICE_TABLES):
            remove_output(case.folder / name)
        for name in _ADVICE_TABLES:
            remove_output(job.out / name)
    blocks = [*target_blocks(patient), *_warnings(predicted.warnings), *body, *_as_read(case, patient)]
    return Sheet(patient.id, case.folder, blocks, [flagged, ", ".join(predicted.warnings) or "none"])


def _warnings(unusual: Mapping[str, Sequence[str]]) -> list[Block]:
    if not unusual:
        return []
    reasons = dict.fromkeys(reason for of_organ in unusual.values() for reason in of_organ)
    lines = [f"{', '.join(name for name in unusual if why in unusual[name])}: {why}." for why in reasons]
    return [Notice("\n".join([*lines, "For such an organ the prediction is less certain than its band."]))]


def _plan_check(case: _Case, imaging: Imaging) -> tuple[str, list[Block]]:
    """The verdict in a few words, and in full."""
    curves, file = case.curves, case.folder / "plan-check.csv"
    planned_gy = case.settings.reference_gy * case.features.dvh
    curves_gy = np.array([planned_gy, curves.dose_gy, curves.low_gy, curves.high_gy], float)
    means_gy, hottest_gy = curves_gy.mean(axis=2), advice.dose_at(curves_gy, advice.NEAR_MAXIMUM)
    if imaging.dose is None:
        remove_output(file)
        expected = [[name, *means_gy[1:, row], *hottest_gy[1:, row]] for row, name in case.names.items()]
        headers = ["Structure", "Mean (Gy)", "band from", "to", f"{_HOT} (Gy)", "band from", "to"]
        why = Notice(f"There is no plan check: {imaging.dose_fault}") if imaging.dose_fault else Text(_NO_DOSE)
        return "no plan check", [Heading("What a plan should reach"), why, Table("organs", headers, expected, 1)]

    in_mean, in_hottest = advice.excesses(curves, planned_gy)
    rows: list[list[Cell]] = []
    blocks: list[Block] = [Heading("Plan check")]
    for row, name in case.names.items():
        planned_mean, predicted_mean, _, high_mean = means_gy[:, row].round(2)
        planned_hot, predicted_hot, _, high_hot = hottest_gy[:, row].round(2)
        if not case.features.planned[row]:
            rows.append([name, "not checked", None, predicted_mean, high_mean, None, predicted_hot, high_hot])
            blocks.append(Notice(f"{name} is not checked: over {MOST_OUTSIDE_PERCENT:g}% lies outside the dose grid."))
            continue
        mean_gy, hot_gy = (planned_mean, predicted_mean, high_mean), (planned_hot, predicted_hot, high_hot)
        rows.append([name, "yes" if in_mean[row] or in_hottest[row] else "no", *mean_gy, *hot_gy])
        if in_mean[row]:
            blocks.append(_spare_more(name, "mean dose", *mean_gy))
        elif in_hottest[row]:
            blocks.append(_spare_more(name, _HOT, *hot_gy))
    hot = f"d{advice.NEAR_MAXIMUM}"
    columns = [f"{kind}_{what}_gy" for what in ("mean", hot) for kind in ("planned", "predicted", "high")]
    write_csv(file, ["structure", "flagged", *columns], rows)
    flagged = ", ".join(str(name) for name, flag, *_ in rows if flag == "yes")
    if not flagged and case.features.planned.any():
        blocks.append(Text("No organ that was checked gets clearly more than its band."))
    headers = [text for what in ("Mean", _HOT) for text in (f"{what} (Gy)", "predicted", "band ends")]
    verdict = flagged or ("none" if case.features.planned.any() else "no plan check")
    return verdict, [*blocks, Table("organs", ["Structure", "Flagged", *headers], rows, 1)]


def _spare_more(organ: str, metric: str, planned_gy: float, predicted_gy: float, high_gy: float) -> Notice:
    return Notice(
        f"{organ} could probably be spared more: its {metric} is {planned_gy:.1f} Gy, where {predicted_gy:.1f} Gy"
        f" is predicted and the band ends at {high_gy:.1f} Gy."
    )


def _objectives(case: _Case) -> list[Block]:
    rows = case.objectives(case.curves.low_gy)
    write_csv(case.folder / "objectives.csv", _OBJECTIVE_HEADERS, rows)
    shown = [
        [name, ",  ".join(f"D{volume}% \u2264 {dose:.1f} Gy" for organ, _, dose, volume, _ in rows if organ == name)]
        for name in case.names.values()
    ]
    return [
        Heading("Objectives for the optimiser"),
        Text(
            f"From the band's lower edge, which one plan in ten reaches; in {case.folder.name}/objectives.csv with"
            " priorities. They push the optimiser, and do not replace the protocol's limits or the targets' objectives."
        ),
        Table("objectives", ["Structure", "Upper objectives"], shown),
    ]


def _tradeoffs(case: _Case, job: Job, patient_id: str) -> list[Block]:
    cohort = [(other, features) for other, features in job.reference if other != patient_id]
    similar = tradeoffs.similar_cases(case.features, cohort)
    if len(similar) >= tradeoffs.FEWEST_CASES:
        cases = [features for _, features in similar]
        correlation = tradeoffs.among(cases, job.model, job.model.tradeoffs, case.settings)
        source = f"the {len(similar)} most similar plans of this site's cohort"
    else:
        correlation, source = job.model.tradeoffs, "the plans that the model was trained on"
    text = (
        f"For the same anatomy, plans differ mostly in these ways, by {source}. Every step stays within the bands."
        f" Its DVHs are in {case.folder.name}/trade-offs.csv, and its objectives in trade-off-objectives.csv."
    )
    if similar:
        text += f"\nThe most similar anatomy here: {', '.join(other for other, _ in similar[:_CASES_NAMED])}."
    blocks: list[Block] = [Heading("Trade-offs"), Text(text)]
    points: list[list[Cell]] = []
    objectives: list[list[Cell]] = []
    for number, direction_gy in enumerate(tradeoffs.directions(correlation, case.curves, case.features.present), 1):
        offers_gy = {step: tradeoffs.offered_gy(case.curves, direction_gy, step) for step in tradeoffs.STEPS}
        for step, offer_gy in offers_gy.items():
            points += [[number, step, *row] for row in case.points(offer_gy)]
            objectives += [[number, step, *row] for row in case.objectives(offer_gy)]
        steps = sorted((offers_gy | {0: case.curves.dose_gy}).items())
        plots = {f"{step:+d}" if step else "predicted": _step_plot(case, gy, number, step) for step, gy in steps}
        blocks.append(Stepper(f"Direction {number}. {_in_words(case, direction_gy)}", plots, "-2"))
    write_csv(case.folder / "trade-offs.csv", ["direction", "step", "structure", "volume_percent", "dose_gy"], points)
    write_csv(case.folder / "trade-off-objectives.csv", ["direction", "step", *_OBJECTIVE_HEADERS], objectives)
    return blocks


def _in_words(case: _Case, direction_gy: FloatArray) -> str:
    sizes_gy, means_gy = np.abs(direction_gy).mean(axis=1), direction_gy.mean(axis=1)
    named = [row for row in np.argsort(-sizes_gy) if sizes_gy[row] > _LEAST_NAMED_SHARE * sizes_gy.max()]
    tilted = [row for row in named if abs(means_gy[row]) < sizes_gy[row] / 2]
    groups = {
        "more sparing of": [row for row in named if means_gy[row] > 0 and row not in tilted],
        "more dose to": [row for row in named if means_gy[row] < 0 and row not in tilted],
        "another balance of high and low doses in": tilted,
    }
    parts = [f"{words} {', '.join(case.names[row] for row in rows)}" for words, rows in groups.items() if rows]
    return f"Steps -1 and -2 give {'; and '.join(parts)}. Steps +1 and +2 do the opposite."


def _step_plot(case: _Case, offer_gy: FloatArray, direction: int, step: int) -> Plot:
    curves = []
    for row, name in case.names.items():
        colour, predicted_gy = COLOURS[row % len(COLOURS)], case.curves.dose_gy[row]
        change = f" ({(offer_gy[row] - predicted_gy).mean():+z.1f})" if step else ""
        curves += [Curve(predicted_gy[::2], colour, dashed=True)] if step else []
        curves.append(Curve(offer_gy[row, ::2], colour, f"{name}: mean {offer_gy[row].mean():.1f} Gy{change}"))
    caption = f"Direction {direction}, step {step:+d}. The prediction is dashed." if step else "The predicted DVHs."
    return dvh_chart(curves, AXIS_OVER_PRESCRIPTION * case.settings.reference_gy, caption)


def _as_read(case: _Case, patient: Patient) -> list[Block]:
    imaging = patient.require_imaging()
    rows: list[list[Cell]] = []
    for target in imaging.targets:
        volume_cc = len(target.region.voxels(imaging.grid)) * imaging.grid.voxel_cc
        doses_gy = target.region.dvh(imaging.dose).dose_at_percent_gy([98, 50, 2]) if imaging.dose else np.empty(0)
        rows.append([target.name, target.prescription_gy, volume_cc, *doses_gy.tolist()])
    headers = ["Target", "Prescribed (Gy)", "Volume (cc)", "D98% (Gy)", "D50% (Gy)", "D2% (Gy)"][: len(rows[0])]
    absent = [organ for row, organ in enumerate(case.settings.organs) if row not in case.names]
    notes = list(patient.notes)
    if absent:
        notes.insert(0, f"Not contoured, or not recognised by name: {', '.join(absent)}.")
    return [
        Heading("What the prediction rests on"),
        Table("targets", headers, rows, 1),
        *([Text("\n".join(notes))] if notes else []),
    ]
