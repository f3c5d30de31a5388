import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

COLUMNS = """
[table.columns]
age = { type = "number", unit = "years", range = [0, 100] }
male = { type = "yes-no" }
stage = { type = "category", levels = ["I", "II", "III"] }
dose = { type = "number", unit = "Gy", range = [20, 80] }
dead = { type = "yes-no", outcome = true }
days = { type = "number", unit = "days", range = [0, 5000], outcome = true }
"""


@pytest.fixture
def patients():
    """360 generated patients at three centres, whose baseline hazards differ."""
    rng, count = np.random.default_rng(5), 360
    frame = pd.DataFrame(
        {
            "patient_id": [f"p{number}" for number in range(count)],
            "centre": np.repeat(["North", "South <b>", "West"], count // 3),
            "age": rng.uniform(25, 90, count).round(),
            "male": rng.integers(2, size=count),
            "stage": rng.choice(["I", "II", "III"], count),
            "dose": rng.uniform(40, 70, count).round(1),
        }
    )
    risk = 0.04 * (frame.age - 60) + 0.9 * (frame.stage == "III") - 0.04 * (frame.dose - 55)
    dies = 900 * rng.exponential(size=count) * np.exp(-risk - 0.7 * (frame.centre == "West"))
    leaves = rng.uniform(200, 3000, count)
    frame["days"], frame["dead"] = np.ceil(np.minimum(dies, leaves)), (dies < leaves).astype(int)
    frame["toxic"] = (rng.random(count) < expit(0.1 * (frame.dose - 60))).astype(int)
    return frame


@dataclass
class Runs:
    """Writes a study and a table, and runs the commands on them."""

    folder: object
    rtfed: object

    def study(self, task, settings="", columns=COLUMNS):
        path = self.folder / "study.toml"
        path.write_text(f'task = "{task}"\n[settings]\n{settings}\n{columns}')
        return path

    def table(self, frame, name="cohort.csv"):
        frame.to_csv(self.folder / name, index=False)
        return self.folder / name

    def simulate(self, study, frame, *options):
        arguments = "--data", self.table(frame), "--sites", "centre", "--out", self.folder / "out"
        finished = self.rtfed("simulate", study, *arguments, *options)
        assert finished.status == 0, finished.err
        return json.loads((self.folder / "out" / "metrics.json").read_text())

    def result(self, name):
        return pd.read_csv(self.folder / "out" / "tables" / f"{name}.csv")

    def predict(self, arm, frame):
        out = self.folder / "predicted"
        finished = self.rtfed(
            "predict", self.folder / f"out/models/{arm}.rtfed", self.table(frame, "new.csv"), "--out", out
        )
        assert finished.status == 0, finished.err
        return {file.stem: pd.read_csv(file) for file in out.glob("*.csv")}


@pytest.fixture
def runs(tmp_path, rtfed):
    return Runs(tmp_path, rtfed)


@pytest.fixture
def columns():
    return COLUMNS
