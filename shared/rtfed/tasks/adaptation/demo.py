"""Generated patients. This is the only file of the task that knows the simulator."""

from functools import partial

import numpy as np

from rtfed.federation.task import DemoSites
from rtfed.phantoms.courses import HOSPITALS, MARKERS, simulate
from rtfed.schema.patient import Patient, Record
from rtfed.tasks.adaptation.features import ScoredPatient
from rtfed.tasks.adaptation.methods.environment import reward
from rtfed.tasks.adaptation.methods.scoring import TRUTH
from rtfed.tasks.adaptation.settings import Settings


def sites(settings: Settings, seed: int, *, trained: int = 600, scored: int = 2000) -> DemoSites:
    """So many patients to train on, who have nothing but their rows, and so many others who have their truth too."""
    shares = [hospital.share for hospital in HOSPITALS.values()]

    def record(prefix: str, number: int, site: str, *, with_truth: bool) -> Record:
        name, key = f"{prefix}-{number + 1}", (seed, int(with_truth), number)
        return Record(name, partial(_patient, settings, name, site, key, with_truth=with_truth))

    ends = np.rint(trained * np.cumsum([0, *shares])).astype(int).tolist()
    training = {
        site: [record("simulated", number, site, with_truth=False) for number in range(first, end)]
        for site, first, end in zip(HOSPITALS, ends[:-1], ends[1:], strict=True)
    }
    drawn = np.random.default_rng(seed).choice(list(HOSPITALS), scored, p=shares).tolist()
    return DemoSites(training, [record("simulated-scored", n, site, with_truth=True) for n, site in enumerate(drawn)])


def _patient(settings: Settings, name: str, site: str, seed: tuple[int, ...], *, with_truth: bool) -> Patient:
    rows, truth = simulate(settings.simulator, site, seed, [name for name in settings.columns if name not in MARKERS])
    if not with_truth:
        return Patient(name, clinical=rows[0], rows=rows)
    baselines_gy = truth.protocol_gy, truth.clinic_gy, truth.informed_gy(partial(reward, settings), settings.total_gy)
    packed = TRUTH.pack(control=truth.control, risk=truth.risk, baselines_gy=baselines_gy)
    return ScoredPatient(name, clinical=rows[0], rows=rows, truth=packed)
