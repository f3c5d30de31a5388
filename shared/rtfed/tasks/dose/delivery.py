"""What a prediction writes for each patient: the dose in the input's own format, its DVHs, and a page."""

from pathlib import Path

import numpy as np

from rtfed.dosimetry.grid import Volume
from rtfed.federation.task import PredictionJob
from rtfed.readers import openkbp
from rtfed.readers.dicom.writing import dose_object, to_bytes
from rtfed.report.files import Cell, write_csv
from rtfed.report.folder import patient_folder, write_output
from rtfed.report.page import Block, Heading, Notice, Table, Text
from rtfed.report.sheets import Sheet, bind
from rtfed.schema.patient import Patient
from rtfed.tasks.dose.features import Features
from rtfed.tasks.dose.model import Model, predict
from rtfed.tasks.dose.pages import PERCENTS, dvh_plot, slices_plot
from rtfed.tasks.dose.scoring import dose_error
from rtfed.tasks.dose.settings import Settings

Job = PredictionJob[Settings, Features, Model]

COMMENT = "Predicted by rtfed: not a plan, not for treatment"
_MOST_OUTSIDE_PERCENT = 5.0


def deliver(job: Job) -> list[Block]:
    sheets = (_sheet(job, patient, features) for patient, features in job.patients)
    return bind(sheets, ["Dose score against the plan (Gy)"], job.frame)


def _sheet(job: Job, patient: Patient, features: Features) -> Sheet:
    imaging, settings = patient.require_imaging(), job.settings
    folder = patient_folder(job.out, patient.id)
    dose, _ = predict(job.model, features, settings)
    volume = Volume(imaging.grid, settings.reference_gy * features.volume(dose))
    organs = {name: imaging.organ(name) for name in settings.organs}
    structures = [*imaging.targets, *filter(None, organs.values())]
    dvhs = [structure.region.dvh(volume) for structure in structures]
    predicted_gy = np.array([dvh.dose_at_percent_gy(PERCENTS) for dvh in dvhs])
    planned_gy = np.full_like(predicted_gy, np.nan)
    rows: list[list[Cell]] = []
    for place, (structure, dvh) in enumerate(zip(structures, dvhs, strict=True)):
        planned_mean_gy = None
        if imaging.dose and (planned := structure.region.dvh(imaging.dose)).outside_percent <= _MOST_OUTSIDE_PERCENT:
            planned_gy[place], planned_mean_gy = planned.dose_at_percent_gy(PERCENTS), planned.mean_gy
        points_gy = [*dvh.dose_at_percent_gy([95, 1]).tolist(), float(dvh.dose_at_cc_gy(0.1))]
        rows.append([structure.name, structure.prescription_gy, dvh.mean_gy, planned_mean_gy, *points_gy])

    headers = ["Structure", "Prescription (Gy)", "Mean (Gy)", "planned", "D95% (Gy)", "D1% (Gy)", "D0.1cc (Gy)"]
    table = Table("predicted-dose", headers, rows, decimals=1)
    file = _write(patient, volume, folder)
    points: list[list[Cell]] = [
        [structure.name, int(percent), round(float(gy), 3), None, None]
        for structure, curve_gy in zip(structures, predicted_gy, strict=True)
        for percent, gy in zip(PERCENTS, curve_gy, strict=True)
    ]
    write_csv(folder / "dvh.csv", ["structure", "volume_percent", "dose_gy", "low_gy", "high_gy"], points)
    missing = ", ".join(name for name, organ in organs.items() if not organ)
    blocks: list[Block] = [
        Text(f"The dose is in {file.name}. It is a prediction from the contours: no beams have been found to give it."),
        *[Notice(f"Not contoured, so the prediction does not spare them: {missing}.")] * bool(missing),
        slices_plot(dose, features, settings),
        Heading("DVHs"),
        dvh_plot([structure.name for structure in structures], predicted_gy, planned_gy, settings),
        table,
    ]
    error_gy = settings.reference_gy * dose_error(dose, features) if features.planned.any() else None
    return Sheet(patient.id, folder, blocks, [error_gy])


def _write(patient: Patient, dose: Volume, folder: Path) -> Path:
    if origin := patient.require_imaging().origin:
        write_output(folder / "dose.dcm", to_bytes(dose_object(dose, patient.id, origin, comment=COMMENT)))
        return folder / "dose.dcm"
    in_file_order = dose.values.ravel()[openkbp.file_to_grid_index(np.arange(dose.values.size))].round(3)
    (index,) = np.nonzero(in_file_order)
    lines = (f"{place},{gy:.3f}\n" for place, gy in zip(index.tolist(), in_file_order[index].tolist(), strict=True))
    write_output(folder / "dose.csv", (",data\n" + "".join(lines)).encode())
    return folder / "dose.csv"
