"""A journal of the first release holds no model. Its totals still give the one that they gave then."""

import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rtfed.studies.model_file import load_model
from rtfed_server.journal import Journal, study_folder, study_ids
from rtfed_server.making import make, write_made
from rtfed_server.replay import Diverged, Journaled
from rtfed_server.stopping import salvage

STUDIES = ["outcome-private", "outcome-exact", "survival-private", "survival-exact", "describe-private"]


def unpacked(name, tmp_path):
    with tarfile.open(Path(__file__).with_name("1") / "models" / "journals.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return study_folder(tmp_path / name, *study_ids(tmp_path / name))


def altered(folder, script):
    with closing(sqlite3.connect(folder.path / "journal.sqlite")) as sql:
        sql.executescript(script)


@pytest.mark.parametrize("name", STUDIES)
def test_the_remade_model_has_the_numbers_that_the_first_release_found(name, tmp_path):
    salvage(folder := unpacked(name, tmp_path))
    then, now = (load_model(place / "model.rtfed").model for place in (tmp_path / name, folder.made))
    recomputed = {"left_out_scores", *(["ratios", "curve"] if name.endswith("private") else [])}
    for field, expected in vars(then).items():
        found = getattr(now, field)
        if field.endswith("weights"):  # What a hazard has gained since comes last.
            found = np.where(np.isnan(expected), np.nan, found[:, : expected.shape[1]])
        elif field == "spans":  # Only the first model has any.
            expected, found = expected[:1], found[:1]
        if expected.size and field not in recomputed:
            np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-8, err_msg=field)


@pytest.mark.parametrize("name", ["outcome-private", "survival-exact"])
def test_the_remade_model_predicts_as_the_old_file_does(name, rtfed, tmp_path):
    salvage(folder := unpacked(name, tmp_path))
    (tmp_path / "new.csv").write_text("patient_id,age,smoker\nold,80,yes\nageless,,no\n")
    for place, out in ((tmp_path / name, "then"), (folder.made, "now")):
        assert rtfed("predict", place / "model.rtfed", tmp_path / "new.csv", "--out", tmp_path / out).status == 0
    then, now = (pd.read_csv(tmp_path / out / "predictions.csv").select_dtypes("number") for out in ("then", "now"))
    pd.testing.assert_frame_equal(now[then.columns], then, rtol=1e-6)


def test_the_report_says_why_it_has_no_scores(tmp_path):
    salvage(folder := unpacked("outcome-private", tmp_path))
    assert "remade from a journal of rtfed 0.1" in write_made(folder, tmp_path / "out")[1].read_text()


def test_a_training_that_the_first_release_did_not_finish_is_never_taken_to_the_sites(tmp_path):
    folder = unpacked("survival-private", tmp_path)
    altered(folder, "DELETE FROM requests WHERE round > 6; DELETE FROM totals WHERE round > 5")
    with closing(Journal(folder.path)) as journal, pytest.raises(Diverged, match="only it can finish"):
        make(folder, Journaled(journal, live=None), None)
    salvage(folder)
    assert not folder.is_made


@pytest.mark.parametrize(
    ("script", "why"),
    [
        ("INSERT INTO requests (round, digest, release) VALUES (999, '', 'further')", "ends without that"),
        ("UPDATE totals SET words = zeroblob(8) WHERE round = 2", "another size"),
    ],
    ids=["a round is left over", "a total has another size"],
)
def test_totals_that_do_not_fit_the_training_give_no_model(tmp_path, script, why):
    altered(folder := unpacked("survival-private", tmp_path), script)
    with pytest.raises(Diverged, match=why):
        salvage(folder)
    assert not folder.is_made
