"""From records to a task's features, on all cores and through a cache."""

import errno
import hashlib
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import joblib

from rtfed.errors import RtfedError
from rtfed.events import progress
from rtfed.federation.task import AnyTask
from rtfed.privacy.faults import is_machine_fault
from rtfed.schema.documents import Document
from rtfed.schema.patient import OtherCourse, Patient, Record, Unusable
from rtfed.studies.cache import FeatureCache, default_cache
from rtfed.studies.spill import Spill
from rtfed.wire.messages import digest_of

_FEWEST_FOR_WORKERS = 12
_NOT_THE_FILES_FAULT = (errno.ENOMEM, errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.EIO, errno.ESTALE)


class Traits(Document):
    """What is kept of a patient beside their features."""

    marks: frozenset[str]
    """Hashes of `Patient.marks`."""
    target_cc: float | None


@dataclass(frozen=True)
class Case:
    id: str
    features: Any
    traits: Traits


@dataclass(frozen=True)
class LeftOut:
    id: str
    reason: str
    other_course: bool = False


@dataclass(frozen=True)
class Extraction:
    cases: list[Case]
    left_out: list[LeftOut]
    counted: list[Case] = field(default_factory=list)
    """Those of the `left_out` whom the study counts. Their features are a `Reason`."""


def extract(task: AnyTask, settings: Any, records: Sequence[Record], cache_folder: Path | None = None) -> Extraction:
    """The labelled features of every usable patient, in the records' order, and why the others are not."""
    kept = FeatureCache(cache_folder or default_cache())
    kept.tidy()
    recipe = (task.name, task.feature_settings(settings).model_dump(mode="json"), _code_digest(task.study_file.parent))
    entries = [kept.entry(record.id, digest_of((recipe, record.stamp))) if record.stamp else None for record in records]
    spill = Spill(kept.folder)

    def cached(record: Record, entry: Path | None) -> Case | LeftOut | None:
        if entry is None or (stored := kept.load(entry, task.features_type)) is None:
            return None
        features, traits = stored
        return Case(record.id, spill.keep(features), Traits.model_validate_json(traits))

    found = list(map(cached, records, entries))
    missing = [index for index, case in enumerate(found) if case is None]
    if missing:
        slow = sum(entries[index] is not None for index in missing)
        workers = joblib.Parallel(n_jobs=-1 if slow >= _FEWEST_FOR_WORKERS else 1, return_as="generator")
        computed = workers(joblib.delayed(_compute)(task, settings, records[i], kept, entries[i]) for i in missing)
        try:
            for index, case in zip(missing, progress(computed, "Reading patients", len(missing)), strict=True):
                found[index] = replace(case, features=spill.keep(case.features)) if isinstance(case, Case) else case
        except BrokenExecutor:
            raise RtfedError(
                "A process that was reading patients was ended, probably for lack of memory. Free some, and try again."
            ) from None
    left_out = [(record, case) for record, case in zip(records, found, strict=True) if isinstance(case, LeftOut)]
    return Extraction(
        [case for case in found if isinstance(case, Case)],
        [case for _, case in left_out],
        [counted for record, case in left_out if (counted := _counted(task, settings, record, case))],
    )


def _counted(task: AnyTask, settings: Any, record: Record, case: LeftOut) -> Case | None:
    """Only a legible row vouches for an ID. A broken line or a damaged file can make a second ID for one patient."""
    if record.row is None or record.row.is_illegible:
        return None
    reason = task.reason(record.row, settings, other_course=case.other_course)
    return Case(record.id, reason, Traits(marks=frozenset(), target_cc=None)) if reason else None


def _compute(task: AnyTask, settings: Any, record: Record, kept: FeatureCache, entry: Path | None) -> Case | LeftOut:
    try:
        patient = record.load()
        case = Case(record.id, task.features(patient, settings, labelled=True), _traits(patient))
    except Exception as error:  # However odd one patient is, the others go on.
        if fault := _fault_of_the_machine(error):
            raise RtfedError(
                f"This machine failed while it read {record.id} ({fault!r:.200}). Mend that and try again. If it fails"
                " on this patient alone, leave them out."
            ) from error
        if isinstance(error, Unusable):
            return LeftOut(record.id, str(error), isinstance(error, OtherCourse))
        if isinstance(error, OSError):
            return LeftOut(record.id, f"{error.filename}: {error.strerror}.")
        return LeftOut(record.id, f"their features could not be computed ({error!r:.200}).")
    if entry is not None:
        kept.store(entry, case.features, case.traits.model_dump_json().encode())
    return case


def _fault_of_the_machine(error: BaseException) -> BaseException | None:
    """A file that is missing or may not be read is the patient's own fault."""
    if isinstance(error, Unusable):
        cause = error.__cause__
        return _fault_of_the_machine(cause) if isinstance(cause, MemoryError | OSError) else None
    if isinstance(error, OSError):
        return error if error.errno in _NOT_THE_FILES_FAULT else None
    return error if is_machine_fault(error) else None


def _traits(patient: Patient) -> Traits:
    target_cc = None
    if (imaging := patient.imaging) and (targets := [s for s in imaging.structures if s.prescription_gy]):
        target_cc = sum(len(target.region.voxels(imaging.grid)) for target in targets) * imaging.grid.voxel_cc
    marks = frozenset(hashlib.sha256(mark.encode()).hexdigest() for mark in patient.marks)
    return Traits(marks=marks, target_cc=target_cc)


@cache
def _code_digest(task_folder: Path) -> str:
    """Changes with any of rtfed's code, and with that of a task from another package."""
    folders = Path(__file__).parents[1], task_folder
    sources = [file for folder in folders for kind in ("*.py", "*.safetensors") for file in sorted(folder.rglob(kind))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in sources)).hexdigest()
