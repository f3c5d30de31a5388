"""The code of the two tutorials, run as it is printed."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

import rtfed_sim
from rtfed.errors import InputError
from rtfed.phantoms.dicom import write_dicom
from rtfed.phantoms.planned import make_phantom

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


def test_the_tutorials_task_installs_as_a_package_and_learns(tmp_path):
    (project, study), (code,) = blocks("extending.md", "toml"), blocks("extending.md", "python")
    assert len((project + study + code).splitlines()) < 100
    (tmp_path / "source" / "mean_dose").mkdir(parents=True)
    for name, text in {"pyproject.toml": project, "mean_dose/study.toml": study, "mean_dose/__init__.py": code}.items():
        (tmp_path / "source" / name).write_text(text)

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "installed")}
        subprocess.run([sys.executable, "-m", *arguments], check=True, cwd=tmp_path, env=environment)

    python("pip", "install", "--no-index", "--no-deps", "--no-build-isolation", "--target", "installed", "./source")
    for command in re.findall(r"^rtfed .*", (DOCS / "extending.md").read_text(encoding="utf-8"), re.MULTILINE):
        python(*command.split())
    arms = json.loads((tmp_path / "mean-dose-run" / "metrics.json").read_text())["arms"]
    assert arms["federated"] == pytest.approx(arms["pooled"], abs=1e-4)
    assert arms["pooled"] < 5
    patient = make_phantom(["Parotid_L"], [70], 1, 1)
    write_dicom(patient, tmp_path / "new")
    python("rtfed", "predict", "mean-dose-run/models/pooled.rtfed", "new", "--out", "one")
    planned_gy = patient.imaging.organ("Parotid_L").region.dvh(patient.imaging.dose).mean_gy
    assert pd.read_csv(tmp_path / "one" / "predictions.csv").prediction.item() == pytest.approx(planned_gy, abs=4)


def test_the_python_page_runs_and_its_network_learns_the_dose_response(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rtfed.studies.registry._registered", {})
    write_dicom(make_phantom(["Parotid_L"], [70], 0, 1), tmp_path / "patient")
    names = {}
    exec("\n".join(blocks("python.md", "python")), names)
    assert set(names["outcome"].arms) == {"alone", "private"}
    assert names["model"].card.study.epsilon == 2
    assert min(names["own"].arms.values()) > 0.8
    low_dose, high_dose = names["network"].cpu()(torch.tensor([[0, -0.7], [0, 0.4]]))
    assert low_dose < high_dose
    names["frame"].assign(patient_id=range(400)).head(3).to_csv("new.csv", index=False)
    own_model = names["rtfed_sim"].simulate(names["study"], names["frame"][:40], arms=["private"], out="own")
    names["rtfed"].predict(names["rtfed"].load_model("own/model.rtfed"), "new.csv", out="predicted")
    assert own_model.arms.keys() == {"private"}
    assert pd.read_csv("predicted/predictions.csv").prediction.between(0, 1).tolist() == [True] * 3


def test_a_second_network_study_leaves_the_first_its_own_network(monkeypatch):
    monkeypatch.setattr("rtfed.studies.registry._registered", {})
    columns = {"inputs": {"age": (18, 100)}, "outcome": "toxicity", "rounds": 1}
    first = rtfed_sim.network_study(lambda: torch.nn.Linear(1, 1), **columns)
    rtfed_sim.network_study(lambda: torch.nn.Sequential(torch.nn.Linear(1, 1)), **columns)
    frame = pd.DataFrame({"age": range(30, 70), "toxicity": [True, False] * 20})
    own = rtfed_sim.simulate(first, frame, sites=1, arms=["pooled"])
    assert isinstance(own.task.module(own.models["pooled"][0].model), torch.nn.Linear)


def test_simulate_takes_the_commands_settings_folder_and_names_an_unknown_option(tmp_path):
    (tmp_path / "study.toml").write_text('task = "describe"\ntable.columns.age = { type = "number", range = [0, 99] }')
    (tmp_path / "cohort.toml").write_text('columns.age = { header = "Lebensjahre" }')
    frame = pd.DataFrame({"Lebensjahre": range(30, 70)})
    outcome = rtfed_sim.simulate(tmp_path / "study.toml", frame, settings=tmp_path, arms=["pooled"])
    assert sum(len(site.training) for site in outcome.population.folds[0]) == 40
    with pytest.raises(InputError, match='no option "site"'):
        rtfed_sim.simulate("describe", site=3)
    with pytest.raises(InputError, match="choose among even, uneven, skewed"):
        rtfed_sim.simulate("describe", split="odd")
    uneven = rtfed_sim.simulate(tmp_path / "study.toml", frame, settings=tmp_path, arms=["pooled"], split="uneven")
    assert len({len(site.training) for site in uneven.population.folds[0]}) == 4
