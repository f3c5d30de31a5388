"""Each task's seeded results on generated patients, as they were pinned: its budget, its scores and every table.

They say that nothing has changed, not that anything is right. After a change that is meant to move them, run this
file with RTFED_TEST_GOLDEN=write, and read the difference. With RTFED_TEST_GOLDEN=all, the slow kinds run too.
"""

import csv
import hashlib
import json
import math
import os
import re
import tarfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
import torch

import rtfed
import rtfed_sim
from rtfed.phantoms.lifelike.clinics import write_cohort
from rtfed.planning.protocol import load_protocol
from rtfed.schema.body_region import load_region
from rtfed.studies.registry import budget_of, changed, load_study, settings_of
from rtfed_sim import population

MODE = os.environ.get("RTFED_TEST_GOLDEN", "")
FOLDER = Path(__file__).parent
EXAMPLES = FOLDER.parents[1] / "simulations" / "studies"
PATIENTS = {"kbp": 16, "dose": 8, "fluence": 5, "plan-review": 48, "pneumonitis": 48, "planner-bot": 24}
"""The other tasks have 240."""
EPSILON = 50
"""So that a model of so few patients is more than noise."""
MOST_NUMBERS = 120
"""Of one table."""
NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")
BRIEF = {"rounds": 4, "sampling": 1.0}
TREES = [{"kind": "tree"}, {"kind": "forest", "trees": 4, "depth": 3}, {"kind": "boosting", "trees": 4}]
LINEAR = [{"l1_ratio": 1.0, "penalty": 1.0}, {"kind": "svm"}, {"kind": "svm", "kernel": "rbf", "frequencies": 16}]
RESNET = {"voxel_mm": 10, "widths": [4, 8], "dense": 8, "schedule": BRIEF | {"steps": 1}}
NECK = load_region("head-neck").model_dump(mode="json") | {"beams": [{"gantry_deg": [0, 120, 240]}]}
FLUENCE_NET = {"rounds": 16, "sampling": 0.5, "width": 4, "adam_rate": 0.004, "decay": True}
QUICK = {
    "describe": {},
    "outcome": {},
    "outcome/learners": {"models": [{"learners": [learner]} for learner in (*LINEAR, *TREES)]},
    "survival": {},
    "kbp": {},
    "dose": {"model": "voxel", "net": BRIEF},
    "plan-review": {},
    "pneumonitis": {"small": {"schedule": BRIEF}},
    "adaptation": {"dqn_steps": 200, "gan_steps": 10},
}
SLOW = {
    "outcome/selection": {"models": [{"learners": [TREES[0], {}]}, {"predictors": ["age"]}], "final_fit": True},
    "survival/svr": {"models": [{"method": "svr", "search": {"generations": 2, "population": 6}}]},
    "survival/centres": {"models": [{"baseline": "centre"}]},
    "kbp/paper": {"model": "paper"},
    "kbp/net": {"model": "net", "net": BRIEF},
    "dose/plans": {"plan_net": BRIEF},
    "dose/patch": {"model": "patch", "net": BRIEF, "patch": BRIEF | {"width": 2}},
    "dose/unet": {"model": "unet", "net": BRIEF, "unet": BRIEF | {"width": 2}},
    "fluence": {},
    "fluence/breast": {"forest": {"trees": 4, "depth": 4}},
    "fluence/prostate": {"dense_res": FLUENCE_NET},
    "fluence/pancreas": {"field_dose": FLUENCE_NET, "fluence_map": FLUENCE_NET},
    "plan-review/forecast": {"mode": "forecast", "learners": [TREES[1], LINEAR[1]]},
    "pneumonitis/paper": {"model": "paper", "paper": RESNET, "baselines": []},
    "planner-bot": {"region": NECK, "protocol": load_protocol("openkbp").model_dump(mode="json"), "steps": 3},
    "adaptation/three-level": {"state": "three-level"},
    "adaptation/gan": {"gan": True, "gan_steps": 10},
}
KINDS = QUICK | SLOW if MODE else QUICK
OF_NECKS = ("dose", "fluence", "planner-bot")
"""They run at two sites, and predict for the patient of `kbp`."""
OF_EXAMPLES = ("fluence/breast", "fluence/prostate", "fluence/pancreas")
"""They start from a shipped study of their region, and predict for one of its phantoms."""
STEADY = ("describe", "outcome", "survival", "dose")
"""In the others, rounding can turn a tie between so few patients, or grow in a net's training."""


def arithmetic():
    """Changes with the kind of processor and with the libraries' versions."""
    x = np.random.default_rng(0).normal(size=(40, 40))
    single = x.astype(np.float32)
    volume = torch.from_numpy(single).reshape(1, 2, 8, 10, 10)
    convolved = torch.nn.functional.conv3d(volume, volume[..., :3, :3, :3]).tanh().cumsum(-1).numpy()
    results = x @ x, np.linalg.eigh(x @ x.T)[1], np.exp(x), single @ single, np.exp(single), convolved
    rounding = hashlib.sha256(b"".join(result.tobytes() for result in (*results, single.round().argsort())))
    return " ".join([rounding.hexdigest()[:16], *(f"{name}={version(name)}" for name in ("numpy", "scipy", "torch"))])


@pytest.fixture(scope="module")
def new_patients(tmp_path_factory):
    folder = tmp_path_factory.mktemp("patients")
    with tarfile.open(FOLDER.with_name("formats") / "1" / "models" / "patients.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def use_only(count, monkeypatch):
    extract = population.extract

    def of_some(task, settings, records):
        chosen = np.random.default_rng(0).permutation(len(records))[:count]
        return extract(task, settings, [records[index] for index in sorted(chosen)])

    monkeypatch.setattr(population, "extract", of_some)


def numbers_in(folder):
    """By table, evenly spaced ones of the numbers below its header, those in sentences too."""
    found = {}
    for file in sorted(folder.rglob("*.csv")):
        with file.open(encoding="utf-8", newline="") as lines:
            _, *rows = csv.reader(lines)
        if file.parent.name == "fluences":  # Even steps can fall on the beamlets' places alone.
            rows = [row[-1:] for row in rows]
        numbers = [float(text) for row in rows for cell in row for text in NUMBER.findall(cell)]
        found[file.relative_to(folder).as_posix()] = numbers[:: math.ceil(len(numbers) / MOST_NUMBERS) or 1]
    return found


def study_of(kind):
    source = EXAMPLES / f"{kind.replace('/', '-')}.toml" if kind in OF_EXAMPLES else kind.partition("/")[0]
    default = load_study(str(source))
    return changed(default, epsilon=EPSILON, settings=default.settings | KINDS[kind])


def budget_numbers(kind):
    allowances = budget_of(study_of(kind)).allowances.values()
    return [number for item in allowances for number in (item.release.size, item.release.calls, item.noise_sd)]


def results_of(kind, patients, out):
    task, study = kind.partition("/")[0], study_of(kind)
    outcome = rtfed_sim.simulate(study, sites=2 if task in OF_NECKS else 4, out=out / "simulated")
    new = patients / ("kbp" if task in OF_NECKS else task)
    if kind in OF_EXAMPLES:
        write_cohort(new := patients / kind.replace("/", "-"), settings_of(study).region, 1, seed=1)
    for arm in ("pooled", "private"):
        model = rtfed.load_model(out / "simulated" / "models" / f"{arm}.rtfed")
        rtfed.predict(model, new, out=out / arm)
    metrics = json.loads((out / "simulated" / "metrics.json").read_bytes())
    arms = {f"arm {arm}": [value, *metrics.get("intervals", {}).get(arm, ())] for arm, value in outcome.arms.items()}
    return {"budget": budget_numbers(kind), **arms, **numbers_in(out)}


@pytest.mark.parametrize("kind", KINDS)
def test_the_seeded_results_are_those_that_were_pinned(kind, new_patients, tmp_path, monkeypatch):
    file = FOLDER / f"{kind.replace('/', '-')}.json"
    if MODE != "write" and kind not in STEADY and arithmetic() != (FOLDER / "arithmetic.txt").read_text().strip():
        assert budget_numbers(kind) == pytest.approx(json.loads(file.read_bytes())["budget"], rel=1e-4)
        pytest.skip("the budget is unchanged; the rest was pinned on a processor or libraries that round differently")
    use_only(PATIENTS.get(kind.partition("/")[0], 240), monkeypatch)
    monkeypatch.setattr("rtfed.tasks.adaptation.predict.MOST_PAGES", 2)  # Its CSV files still hold every patient.
    results = results_of(kind, new_patients, tmp_path)
    if MODE == "write":
        rounded = {name: [float(f"{number:.7g}") for number in numbers] for name, numbers in results.items()}
        lines = (f"{json.dumps(name)}: {json.dumps(numbers)}" for name, numbers in rounded.items())
        file.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        (FOLDER / "arithmetic.txt").write_text(f"{arithmetic()}\n")
    pinned = json.loads(file.read_bytes())
    assert results["budget"] == pytest.approx(pinned["budget"], rel=1e-4)
    assert results.keys() == pinned.keys()
    for name, numbers in results.items():
        assert numbers == pytest.approx(pinned[name], rel=1e-4, abs=1e-4), name
