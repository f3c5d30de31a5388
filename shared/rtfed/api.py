"""What a script or a notebook needs of the shared package. `import rtfed` gives these names."""

from dataclasses import replace
from pathlib import Path
from typing import overload

from rtfed.errors import InputError
from rtfed.readers.cohort import find_patients
from rtfed.schema.cohort_settings import read_settings
from rtfed.schema.patient import Patient
from rtfed.schema.prediction import Prediction
from rtfed.studies import model_file
from rtfed.studies.model_file import ModelFile
from rtfed.studies.predict import predict_all, predictions_for


def load_model(path: str | Path) -> ModelFile:
    return model_file.load_model(Path(path))


def read_patient(path: str | Path) -> Patient:
    """One patient's folder, in DICOM-RT or OpenKBP's layout."""
    records = find_patients(Path(path))
    if len(records) > 1:
        raise InputError(f"{path} holds {len(records)} patients. Name one patient's folder.")
    return records[0].load()


@overload
def predict(model: ModelFile, path: str | Path) -> dict[str, Prediction]: ...
@overload
def predict(model: ModelFile, path: str | Path, *, out: str | Path) -> Path: ...


def predict(model: ModelFile, path: str | Path, *, out: str | Path | None = None) -> Path | dict[str, Prediction]:
    """Each usable patient's prediction, by ID. With `out`, the path of the page that `rtfed predict` writes."""
    settings = replace(read_settings(Path(path)), dose_optional=True)
    records = find_patients(Path(path), columns=model.card.study.table.without_outcomes(), settings=settings)
    return predictions_for(model, records) if out is None else predict_all(model, records, Path(out))
