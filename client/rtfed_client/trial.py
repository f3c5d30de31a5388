"""Runs each of a study's releases on generated patients, to learn what it asks of this machine.

`measure` does so in a process of its own, which can be stopped before it takes the machine's memory.
"""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from rtfed.dosimetry.grid import Grid, Volume
from rtfed.errors import InputError, RtfedError
from rtfed.privacy.budget import Allowance
from rtfed.privacy.faults import is_machine_fault
from rtfed.privacy.randomness import Keystream
from rtfed.privacy.release import LEFT_OUT, Reason, Release
from rtfed.privacy.training import Training
from rtfed.readers.dicom.anatomy import WORKING_VOXEL_MM
from rtfed.schema import tensors
from rtfed.schema.documents import Document
from rtfed.schema.patient import Patient, Region, Unusable, VoxelRegion
from rtfed.schema.study import Study
from rtfed.studies.registry import load_task, releases_of, settings_of
from rtfed_client.gate import noisy_sum

MOST_SECONDS = 900
_MOST_TRIED = 50
_AS_DICOM, _FAILED = "as-dicom", "Failed: "
_REPEATS, _QUICK_SECONDS = 3, 0.05


class Pace(Document):
    """Of one step of a release."""

    fixed_seconds: float
    patient_seconds: float


class Measured(Document):
    paces: dict[str, Pace]
    """By release."""
    feature_bytes: int
    """Of one patient."""
    memory_bytes: int = 0
    """The most that the process held."""


def measure(study: Study, most_memory_bytes: float, as_dicom: bool = False) -> Measured:
    command = [sys.executable, "-P", "-m", __name__, *([_AS_DICOM] if as_dicom else [])]
    with TemporaryFile() as given, TemporaryFile() as printed, TemporaryFile() as errors:
        given.write(study.model_dump_json().encode())
        given.seek(0)
        with psutil.Popen(command, stdin=given, stdout=printed, stderr=errors) as trial:
            try:
                memory_bytes = _watch(trial, most_memory_bytes)
            finally:
                with contextlib.suppress(psutil.NoSuchProcess):
                    trial.kill()
        for file in (printed, errors):
            file.seek(0)
        last, last_error = (file.read().decode(errors="replace").strip().split("\n")[-1] for file in (printed, errors))
    if last.startswith('{"paces"'):
        return Measured.model_validate_json(last).model_copy(update={"memory_bytes": memory_bytes})
    if last.startswith(_FAILED):
        cause = last.removeprefix(_FAILED)
    elif trial.returncode == 1 and last_error:
        cause = last_error
    else:
        cause = f"Its process was ended (status {trial.returncode}), as the system does when memory runs out."
    raise RtfedError(f"The study could not be timed on generated patients, so nothing is approved. {cause}")


def _watch(trial: psutil.Popen, most_memory_bytes: float) -> int:
    end, peak = time.monotonic() + MOST_SECONDS, 0
    while trial.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            # On Windows a virtual environment's Python is only a launcher for the real one.
            peak = max(peak, sum(process.memory_info().rss for process in (trial, *trial.children())))
        if peak > most_memory_bytes:
            raise InputError(
                f"The study needs more than the {most_memory_bytes / 1e9:g} GB of memory that this site's policy allows"
                " (most_memory_gb)."
            )
        if time.monotonic() > end:
            raise InputError(f"The study takes more than {MOST_SECONDS // 60} minutes for two generated patients.")
        time.sleep(0.02)
    return peak


@contextlib.contextmanager
def even_pace() -> Iterator[None]:
    """Flushes subnormal numbers to zero. A request could otherwise be made to slow down on one chosen patient.

    That is a setting of this thread, so BLAS is kept to it. Torch's own threads take it over when they start.
    """
    import torch

    torch.set_flush_denormal(True)
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        torch.set_flush_denormal(False)


def warm_up(study: Study) -> None:
    """Compiles and loads all that the releases need, so that the first real patient does not."""
    with even_pace():  # From the first, since a task's features may start torch's threads.
        (patient,) = _generated(study, 1)
        for release in releases_of(study):
            _one_step(release)([_as_seen_by(release, patient)])


def _as_seen_by(release: Release[Any], features: object) -> object:
    return Reason(np.array(0)) if release.parts == LEFT_OUT else features


def _generated(study: Study, count: int, *, as_dicom: bool = False) -> list[Any]:
    task, settings = load_task(study.task), settings_of(study)
    patients: list[Any] = []
    for record in task.demo(settings, 0)[:_MOST_TRIED]:
        with contextlib.suppress(Unusable):
            patient = _on_dicom_grid(record.load()) if as_dicom else record.load()
            patients.append(task.features(patient, settings, labelled=True))
        if len(patients) == count:
            return patients
    raise InputError("The task generates no patients who fit this study, so its replies cannot be timed.")


def _on_dicom_grid(patient: Patient) -> Patient:
    """DICOM is read onto finer voxels than generated patients have, and some releases work on every voxel."""
    if (imaging := patient.imaging) is None:
        return patient
    coarse, step = imaging.grid, WORKING_VOXEL_MM
    nearest = [
        (np.arange(0, count * spacing, step) / spacing).astype(int).clip(max=count - 1)
        for count, spacing in zip(coarse.shape, coarse.spacing_mm, strict=True)
    ]
    slices, rows, columns = map(len, nearest)
    fine, index = Grid((slices, rows, columns), (step, step, step), coarse.origin_mm), np.ix_(*nearest)

    def refined(region: Region) -> Region:
        mask = np.zeros(coarse.shape, bool)
        mask.ravel()[region.voxels(coarse)] = True
        return VoxelRegion(np.flatnonzero(mask[index]))

    structures = tuple(replace(structure, region=refined(structure.region)) for structure in imaging.structures)
    body, dose = imaging.body and refined(imaging.body), imaging.dose
    if dose and dose.grid == coarse:
        dose = Volume(fine, dose.values[index])
    return replace(patient, imaging=replace(imaging, grid=fine, structures=structures, body=body, dose=dose))


def _one_step(release: Release[Any]) -> Callable[[Sequence[Any]], object]:
    if isinstance(release, Training):
        release = replace(release, schedule=release.schedule.model_copy(update={"steps": 1, "sampling": 1.0}))
    allowance = Allowance(release=release, bound=release.clip, noise_sd=1.0, mu=1.0)
    parameters = np.random.default_rng(0).normal(0, 0.1, release.parameters)
    parameters.flags.writeable = False
    return lambda patients: noisy_sum(allowance, patients, parameters, Keystream())


def _pace(release: Release[Any], first: Any, second: Any) -> Pace:
    """The first patient pays for what is done once. The second is timed, so that nothing kept of the first helps."""
    step, first, second = _one_step(release), _as_seen_by(release, first), _as_seen_by(release, second)
    step([first])
    fixed, with_one = _seconds(partial(step, [])), _seconds(partial(step, [second]))
    if with_one < _QUICK_SECONDS:
        with_one = max(with_one, _seconds(partial(step, [first])))
    return Pace(fixed_seconds=fixed, patient_seconds=max(with_one - fixed, 0))


def _seconds(work: Callable[[], object]) -> float:
    """Quick work is repeated, since one interruption would be most of its time."""
    times: list[float] = []
    while len(times) < _REPEATS and sum(times) < _REPEATS * _QUICK_SECONDS:
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def _measured(study: Study, *, as_dicom: bool) -> Measured:
    first, second = _generated(study, 2, as_dicom=as_dicom)
    releases = releases_of(study)
    with even_pace():
        paces = {release.name: _pace(release, first, second) for release in releases}
    return Measured(paces=paces, feature_bytes=len(tensors.to_bytes(second, "")))


def _main() -> None:
    """Its last line is the answer."""
    try:
        study = Study.model_validate_json(sys.stdin.buffer.read())
        answer = _measured(study, as_dicom=_AS_DICOM in sys.argv).model_dump_json()
    except RtfedError as error:
        answer = f"{_FAILED}{error}"
    except Exception as error:
        remedy = "This machine has a fault. Mend it, and approve again" if is_machine_fault(error) else "The task fails"
        answer = f"{_FAILED}{remedy}: {error!r:.300}"
    sys.stdout.flush()
    sys.stdout.buffer.write(f"\n{answer}\n".encode(errors="replace"))


if __name__ == "__main__":
    _main()
