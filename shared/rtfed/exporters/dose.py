"""A predicted dose in the format that the patient came in."""

from pathlib import Path

import numpy as np

from rtfed.dosimetry.grid import Volume
from rtfed.readers import openkbp
from rtfed.readers.dicom.writing import dose_object, to_bytes
from rtfed.report.folder import write_output
from rtfed.schema.patient import Patient
from rtfed.schema.prediction import Dose

COMMENT = "Predicted by rtfed: not a plan, not for treatment"


def write_dose(prediction: Dose, patient: Patient, folder: Path) -> Path:
    """Writes `dose.dcm` into `folder` for a patient from DICOM, and else OpenKBP's `dose.csv`. Returns the file."""
    if origin := patient.require_imaging().origin:
        name, content = "dose.dcm", to_bytes(dose_object(prediction.dose, patient.id, origin, comment=COMMENT))
    else:
        name, content = "dose.csv", _sparse_csv(prediction.dose)
    write_output(folder / name, content)
    return folder / name


def _sparse_csv(dose: Volume) -> bytes:
    in_file_order = dose.values.ravel()[openkbp.file_to_grid_index(np.arange(dose.values.size))].round(3)
    (index,) = np.nonzero(in_file_order)
    lines = (f"{place},{gy:.3f}\n" for place, gy in zip(index.tolist(), in_file_order[index].tolist(), strict=True))
    return (",data\n" + "".join(lines)).encode()
