"""Folders of the first release, which kept no record.

The archive holds what that release wrote, on generated patients, for `simulate outcome --arms pooled,private` and for
`predict` with the stored models `outcome/logistic-exact` and `plan-review/review-exact`.
"""

import os
import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def earlier(tmp_path):
    with tarfile.open(Path(__file__).with_name("first-release.tar.xz")) as archive:
        archive.extractall(tmp_path / "earlier", filter="data")
    return tmp_path / "earlier"


@pytest.fixture
def again(earlier, simulate, predict):
    """Writes other results into one of the folders."""
    models = {"outcome": "outcome/logistic-private", "plan-review": "plan-review/review-private"}
    return lambda name: predict(models[name], earlier / name) if name in models else simulate(earlier / name)


@pytest.mark.parametrize(
    "name", ["simulate/models/pooled.rtfed", "outcome/predictions.csv", "plan-review/simulated_0002/report.html"]
)
def test_the_same_command_replaces_what_the_first_release_wrote(earlier, again, name):
    before, done = (earlier / name).read_bytes(), again(name.partition("/")[0])
    assert done.status == 0, done.err
    assert (earlier / name).read_bytes() != before


@pytest.mark.parametrize(
    ("name", "old", "new", "later_seconds"),
    [
        ("simulate/tables/arms.csv", b"0.78", b"0.98", 0),
        ("simulate/report.html", b"</html>", b"</html>Seen by me", 0),
        ("simulate/report.html", b"<h1>", b"<h1>Mine: ", 3600),
        ("outcome/predictions.csv", b"patient_id,", b"mine,", 0),
        ("outcome/predictions.csv", b",0.", b",1.", 60),
        ("plan-review/simulated_0002/tables/reasons.csv", b"\r\n", b",mine\r\n", 0),
    ],
)
def test_what_a_user_has_edited_there_is_kept(earlier, again, contents, name, old, new, later_seconds):
    file = earlier / name
    saved_at = file.stat().st_mtime + later_seconds
    assert old in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(old, new, 1))
    os.utime(file, (saved_at, saved_at))
    before = contents(earlier)
    assert (again(name.partition("/")[0]).status, contents(earlier)) == (2, before)


def test_a_page_of_this_release_that_has_lost_its_record_is_not_taken_for_one_of_the_first(predict, tmp_path):
    assert predict("outcome/logistic-exact", tmp_path).status == 0
    for record in tmp_path.glob(".*"):
        record.unlink()
    assert predict("outcome/logistic-private", tmp_path).status == 2
