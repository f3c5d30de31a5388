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

from rtfed.errors import InputError, RtfedError
from rtfed.federation.studies import load_task, releases_of, settings_of
from rtfed.privacy.plan import Allowance
from rtfed.privacy.randomness import Keystream
from rtfed.privacy.release import Release
from rtfed.privacy.training import Training
from rtfed.schema import tensors
from rtfed.schema.documents import Document
from rtfed.schema.patient import Unusable
from rtfed.schema.study import Study
from rtfed_client.gate import noisy_sum

MOST_SECONDS = 900
_MOST_TRIED = 50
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


def measure(study: Study, most_memory_bytes: float) -> Measured:
    with TemporaryFile() as given, TemporaryFile() as printed, TemporaryFile() as errors:
        given.write(study.model_dump_json().encode())
        given.seek(0)
        with psutil.Popen([sys.executable, "-P", "-m", __name__], stdin=given, stdout=printed, stderr=errors) as trial:
            try:
                memory_bytes = _watch(trial, most_memory_bytes)
            finally:
                with contextlib.suppress(psutil.NoSuchProcess):
                    trial.kill()
        for file in (printed, errors):
            file.seek(0)
        if not (lines := printed.read().splitlines()) or not lines[-1].startswith(b'{"paces"'):
            last = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise RtfedError(f"The study does not run on generated patients here: {last or 'its process was ended'}")
    return Measured.model_validate_json(lines[-1]).model_copy(update={"memory_bytes": memory_bytes})


def _watch(trial: psutil.Popen, most_memory_bytes: float) -> int:
    end, peak = time.monotonic() + MOST_SECONDS, 0
    while trial.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            # On Windows a virtual environment's Python is only a launcher for the real one.
            peak = max(peak, sum(one.memory_info().rss for one in (trial, *trial.children())))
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
    (patient,) = _generated(study, 1)
    with even_pace():
        for release in releases_of(study):
            _one_step(release)([patient])


def _generated(study: Study, count: int) -> list[Any]:
    task, settings = load_task(study.task), settings_of(study)
    patients: list[Any] = []
    for record in task.demo(settings, 0)[:_MOST_TRIED]:
        with contextlib.suppress(Unusable):
            patients.append(task.features(record.load(), settings, labelled=True))
        if len(patients) == count:
            return patients
    raise InputError("The task generates no patients who fit this study, so its replies cannot be timed.")


def _one_step(release: Release[Any]) -> Callable[[Sequence[Any]], object]:
    if isinstance(release, Training):
        release = replace(release, schedule=release.schedule.model_copy(update={"steps": 1, "sampling": 1.0}))
    allowance = Allowance(release=release, bound=release.clip, noise_sd=1.0, mu=1.0)
    parameters = np.random.default_rng(0).normal(0, 0.1, release.parameters)
    parameters.flags.writeable = False
    return lambda patients: noisy_sum(allowance, patients, parameters, Keystream())


def _pace(release: Release[Any], first: Any, second: Any) -> Pace:
    """The first patient pays for what is done once. The second is timed, so that nothing kept of the first helps."""
    step = _one_step(release)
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


def _main() -> None:
    study = Study.model_validate_json(sys.stdin.buffer.read())
    first, second = _generated(study, 2)
    releases = releases_of(study)
    with even_pace():
        paces = {release.name: _pace(release, first, second) for release in releases}
    print(f"\n{Measured(paces=paces, feature_bytes=len(tensors.to_bytes(second, ''))).model_dump_json()}")


if __name__ == "__main__":
    _main()
