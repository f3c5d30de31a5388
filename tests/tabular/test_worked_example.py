"""The manual's way from the four-centre workbook to a paper, run as it is written."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lifelines.utils import concordance_index

import rtfed as package

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs" / "paper.md").read_text(encoding="utf-8")


def test_the_worked_example_gives_the_files_and_figures_that_it_names(real_data, rtfed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(next((real_data / "outcomes" / "head-neck-4-centres").glob("*.xlsx")), "workbook.xlsx")
    shutil.copy(ROOT / "simulations" / "studies" / "head-neck-paper.toml", "study.toml")
    for name, text in re.findall(r"`(\w+/cohort.toml)`:\n\n```toml\n(.*?)```", MANUAL, re.DOTALL):
        Path(name).parent.mkdir()
        Path(name).write_text(text)
    for command, target in re.findall(r"^rtfed (.*?)(?: > (.*))?$", MANUAL, re.MULTILINE):
        finished = rtfed(*shlex.split(command))
        assert finished.status == 0, finished.err
        if target:
            Path(target).write_text(finished.out)

    named = re.findall(r"`(methods.txt|(?:tables|figures)/[\w.-]+)`", MANUAL)
    assert len(named) > 10
    assert [name for name in named if not Path("paper", name).is_file()] == []
    fourth = pd.read_excel("workbook.xlsx", "CHUS").dropna(subset="Age")
    days = fourth.filter(like="to Death").iloc[:, 0].fillna(fourth.filter(like="follow-up").iloc[:, 0]).to_numpy(float)
    model = package.load_model("paper/model.rtfed")
    exact = concordance_index(days, model.estimator().predict(fourth), fourth.Death)
    stated = re.search(r"C-index is (\S+) in development and (\S+) at", MANUAL).groups()
    assert [model.card.scores["c_index"], exact] == pytest.approx(list(map(float, stated)), abs=0.0051)
    reported = pd.read_csv("validation/tables/scores.csv").set_index("Score").loc["c_index"]
    assert reported.Value == pytest.approx(exact, abs=2 * reported["Standard error"])
    counted = pd.read_csv("validation/tables/patients.csv").iloc[0]
    assert counted["95% from"] <= len(fourth) <= counted["to"]
    assert not model.card.privacy.private
    assert np.isfinite(pd.read_csv("paper/tables/model-ratios-federated.csv")["95% from"]).all()
