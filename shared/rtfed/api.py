"""What a script or a notebook needs of the shared package. `import rtfed` gives these names."""

from pathlib import Path
from typing import overload

from rtfed.errors import InputError
from rtfed.exporters.request import TradeOff, formats_named
from rtfed.planning.protocol import load_protocol
from rtfed.readers.cohort import find_patients
from rtfed.schema.patient import Patient
from rtfed.schema.prediction import Prediction
from rtfed.studies import model_file
from rtfed.studies.model_file import ModelFile
from rtfed.studies.predict import find_new_patients, predict_all, predictions_for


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
def predict(
    model: ModelFile,
    path: str | Path,
    *,
    out: str | Path,
    export: str = "",
    protocol: str | Path | None = None,
    trade_off: str = "",
) -> Path: ...


def predict(
    model: ModelFile,
    path: str | Path,
    *,
    out: str | Path | None = None,
    export: str = "",
    protocol: str | Path | None = None,
    trade_off: str = "",
) -> Path | dict[str, Prediction]:
    """Each usable patient's prediction, by ID. With `out`, the path of the page that `rtfed predict` writes.

    `export`, `protocol` and `trade_off` are as that command's options, and need `out`.
    """
    if out is None:
        if export or protocol or trade_off:
            raise InputError("`export`, `protocol` and `trade_off` bear only on files. Name a folder with `out`.")
        return predictions_for(model, find_new_patients(model, Path(path)))
    formats, goals = formats_named([export] if export else ()), load_protocol(protocol) if protocol else None
    choice = TradeOff.named(trade_off) if trade_off else None
    records = find_new_patients(model, Path(path))
    return predict_all(model, records, Path(out), formats=formats, protocol=goals, trade_off=choice)
