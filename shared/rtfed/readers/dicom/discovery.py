"""Finds the DICOM files under a path by their content, and sorts them by patient. Only their first tags are read."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from joblib import Parallel, delayed
from pydicom.dataset import Dataset

from rtfed.events import progress, say
from rtfed.readers.dicom import files
from rtfed.readers.dicom.patients import PatientFiles, read_for_prediction, read_patient
from rtfed.schema.cohort_settings import CohortSettings
from rtfed.schema.patient import Record, Unusable
from rtfed.schema.patient_ids import canonical_id

MANY_FILES = 5000
"""From here on, starting a process on each core pays."""
_MODALITY, _PATIENT_ID, _IMAGE_POSITION = 0x0008_0060, 0x0010_0020, 0x0020_0032
_STORAGE = "1.2.840.10008.5.1.4.1.1."
_KINDS = {
    f"{_STORAGE}481.3": "RTSTRUCT",
    f"{_STORAGE}481.5": "RTPLAN",
    f"{_STORAGE}481.8": "RTPLAN",
    f"{_STORAGE}481.2": "RTDOSE",
    f"{_STORAGE}2": "CT",
    f"{_STORAGE}2.1": "CT",
    f"{_STORAGE}128": "PT",
    f"{_STORAGE}130": "PT",
}
_DIRECTORY = "1.2.840.10008.1.3.10"


@dataclass(frozen=True)
class _File:
    path: str
    kind: str = ""
    patient_id: str = ""
    fault: str = ""
    stamp: int = 0


@dataclass
class _Gathered:
    files: PatientFiles = field(default_factory=PatientFiles)
    stamp: int = 0


def find_records(path: Path, settings: CohortSettings, note: Callable[[str], None] = say) -> list[Record]:
    """The patients in a folder of any layout, in no particular order. Their faults show when they are loaded.

    `note` hears of each file and folder that belongs to no patient.
    """
    root = path.resolve()
    patients: dict[str, _Gathered] = defaultdict(_Gathered)
    folders: dict[str, set[str]] = defaultdict(set)
    damaged, nameless = [], defaultdict(list)
    for file in _identified(list(_walk(root, note))):
        folder = str(Path(file.path).parent)
        if file.fault:
            damaged.append(file)
        elif not file.patient_id:
            nameless[folder].append(Path(file.path).name)
        else:
            patients[file.patient_id].files.paths[file.kind].append(file.path)
            patients[file.patient_id].stamp ^= file.stamp
            folders[folder].add(file.patient_id)
    owners = _owners(folders, root) if damaged else {}
    for file in damaged:
        around = [folder for folder in _around(Path(file.path).parent, root) if folder in owners]
        if settings.at_site:  # Who else has files nearby must not matter, so only a folder's name tells whose it is.
            named = ({one for one in owners[f] if canonical_id(one) == canonical_id(f.name)} for f in around)
            affected = next(filter(None, named), set())
        else:
            affected = owners[around[0]] if around else set()
        if len(affected) == 1:
            patient = patients[next(iter(affected))]
            patient.files.faults.append((file.kind, file.fault))
            patient.stamp ^= file.stamp
        else:
            note(f"{file.fault} Whose it is cannot be told.")
    for folder, names in nameless.items():
        note(f"{folder}: no patient ID in {files.listed(names)}, so not used. Export with an ID or a pseudonym.")
    return [_record(patient_id, found, settings) for patient_id, found in patients.items()]


def _record(patient_id: str, found: _Gathered, settings: CohortSettings) -> Record:
    """With only this patient's settings, so that another's edit leaves the stamp alone."""
    own = settings.structures.patients.get(patient_id, {})
    mapping = settings.structures.model_copy(update={"patients": {patient_id: own}})
    choice = settings.plans.choice(patient_id)
    stamp = hashlib.sha256(repr((found.stamp, mapping, choice, settings.dose_optional)).encode()).hexdigest()
    read = read_for_prediction if settings.dose_optional else read_patient
    return Record(patient_id, partial(read, patient_id, found.files, mapping, choice), stamp)


def _around(folder: Path, root: Path) -> list[Path]:
    """A folder and those that hold it, nearest first, short of the root: being in one cohort makes no neighbours."""
    return [folder, *(parent for parent in folder.parents if root in parent.parents)]


def _owners(folders: dict[str, set[str]], root: Path) -> dict[Path, set[str]]:
    """The patients with files in or below each folder."""
    owners: dict[Path, set[str]] = defaultdict(set)
    for folder, patient_ids in folders.items():
        for place in _around(Path(folder), root):
            owners[place] |= patient_ids
    return owners


def _walk(path: Path, note: Callable[[str], None]) -> Iterator[str]:
    if path.is_file():
        yield str(path)
        return
    seen = set()

    def report(error: OSError) -> None:
        note(f"{error.filename} cannot be read ({error.strerror}).")

    for folder, subfolders, names in os.walk(path, onerror=report, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders.sort()
        yield from (str(Path(folder, name)) for name in sorted(names) if not name.startswith("._"))


def _identified(paths: list[str]) -> Iterator[_File]:
    if len(paths) < MANY_FILES:
        return filter(None, map(_identify, paths))
    found = Parallel(n_jobs=-1, return_as="generator", batch_size=200)(delayed(_identify)(path) for path in paths)
    return filter(None, progress(found, "Looking through files", len(paths)))


def _identify(path: str) -> _File | None:
    """None for a file that is not DICOM, or of a kind that rtfed does not read."""
    kind, stamp = "", 0
    try:
        with files.reading(path):
            status = Path(path).stat()
            state = repr((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
            stamp = int.from_bytes(hashlib.sha256(state.encode()).digest())
            if not Path(path).is_file() or not files.is_dicom(path):
                if path.lower().endswith(".dcm"):
                    raise files.Damaged("it is empty" if not status.st_size else "it does not start like DICOM")
                return None
            try:
                dataset = files.read(path, _PATIENT_ID)
            except Exception:
                kind = _kind(files.read(path, _MODALITY))
                raise
            if not (kind := _kind(dataset)):
                if dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID") == _DIRECTORY:
                    return None
                raise files.Damaged("it does not say what it holds")
            if "PatientID" not in dataset and max(files.read(path, _IMAGE_POSITION).keys()) < _PATIENT_ID:
                raise files.Damaged("it ends before the patient's ID")
            return _File(path, kind, files.text(dataset, "PatientID"), stamp=stamp)
    except Unusable as fault:
        return _File(path, kind, fault=str(fault), stamp=stamp)


def _kind(dataset: Dataset) -> str:
    """The class decides: a screenshot of a CT has the modality CT too."""
    stated, modality = files.text(dataset, "SOPClassUID"), files.text(dataset, "Modality")
    if stated in _KINDS or (stated.startswith(_STORAGE) and not modality.startswith("RT")):
        return _KINDS.get(stated, "")
    return modality if modality in _KINDS.values() else ""
