import gc
from dataclasses import dataclass, replace

import numpy as np
import psutil

from rtfed.schema import tensors
from rtfed.studies import spill


@dataclass(frozen=True, eq=False)
class Features:
    dose: np.ndarray
    label: np.ndarray


def patient(number):
    return Features(np.full((3, 500, 333), number, np.float32).T, np.array(number))


def test_memory_and_open_files_do_not_grow_with_the_cohort(tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "IN_MEMORY_BYTES", 5 << 20)
    process, store = psutil.Process(), spill.Spill(tmp_path)
    gc.collect()
    memory, files = process.memory_info().rss, len(process.open_files())
    cohort = [store.keep(patient(number)) for number in range(50)]
    del store
    assert [(one.dose.min(), one.dose.max(), one.label) for one in cohort] == [(n, n, n) for n in range(50)]
    assert process.memory_info().rss - memory < 25 << 20, "the cohort is 100 MB"
    assert len(process.open_files()) <= files + 1
    assert tensors.to_bytes(replace(cohort[-1], label=np.array(49)), "") == tensors.to_bytes(patient(49), "")
