"""Text from a file or another party neither steers the terminal nor forges a line."""

import logging
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from rtfed import read_patient
from rtfed.commands import dvh_table
from rtfed.errors import InputError
from rtfed.events import say
from rtfed.phantoms.dicom import write_dicom
from rtfed.phantoms.thorax import make_thorax

STEERING = "\x1b[2J\x1b]0;x\x07\x9b\r\x08\x7f\u202e\u2028\x85"
HOSTILE = f"a{STEERING}\nApproved."
MODEL = Path(__file__).parent / "formats" / "1" / "models" / "kbp" / "paper-exact.rtfed"


def assert_plain(*texts):
    for text in texts:
        assert not set(text) & (set(STEERING) - set("[]2J0;x"))
        assert not any(line.strip(" \u2502").startswith("Approved") for line in text.splitlines())


@pytest.mark.parametrize(
    "arguments",
    [
        ["dvh", HOSTILE],
        ["check", HOSTILE],
        ["predict", HOSTILE, ".", "--out", "out"],
        ["simulate", "study.toml"],
        ["simulate", "kbp", "--sites", "2", "--arms", HOSTILE],
        ["dvh", ".", HOSTILE],
        ["dvh", f"--{HOSTILE}"],
        [f"--{HOSTILE}"],
        ["client", "review", "kbp", HOSTILE],
    ],
    ids=range(9),
)
def test_a_mistake_quotes_names_as_plain_text(rtfed, tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "study.toml").write_text('task = "kbp"\n"a\\u001b[2J\\nApproved." = 1\n')
    done = rtfed(*arguments)
    assert (done.status, "Approved." in done.err) == (2, True)
    assert_plain(done.out, done.err)


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_ids_and_structure_names_are_shown_as_plain_text(rtfed, tmp_path):
    patient, name = make_thorax(0, 0), "a\x07\u202e\x9b\x08\nApproved."
    structures = [replace(structure, name=f"{n}{name}") for n, structure in enumerate(patient.imaging.structures)]
    write_dicom(replace(patient, id=name, imaging=replace(patient.imaging, structures=tuple(structures))), tmp_path)
    out = "--out", tmp_path / "out"
    for command in (["dvh", tmp_path], ["check", tmp_path, *out], ["predict", MODEL, tmp_path, *out]):
        done = rtfed(*command)
        assert "Approved." in done.out + done.err
        assert_plain(done.out, done.err)


def test_whatever_a_command_prints_logs_or_says_is_plain(rtfed, monkeypatch):
    def careless(*_):
        print(f"printed {STEERING}")
        logging.lastResort.handle(logging.makeLogRecord({"msg": f"logged {STEERING}"}))
        say(f"said {HOSTILE}, \u00c5rhus \u75c5\u9662")

    monkeypatch.setattr(dvh_table, "run", careless)
    done = rtfed("dvh", ".")
    assert all(word in done.out + done.err for word in ("printed", "logged", "said", "\u00c5rhus \u75c5\u9662"))
    assert_plain(done.out, done.err)


def test_an_error_is_plain_in_a_script_too(tmp_path):
    with pytest.raises(InputError) as error:
        read_patient(tmp_path / HOSTILE)
    assert_plain(str(error.value))


def test_so_is_the_traceback_of_a_bug():
    script = f"""
import rtfed.cli
def build_app(): raise KeyError(ValueError) from ValueError({STEERING!r})
rtfed.cli.build_app = build_app
rtfed.cli.main([])
"""
    done = subprocess.run([sys.executable, "-X", "utf8", "-c", script], capture_output=True, encoding="utf-8")
    assert (done.returncode, "ValueError: " in done.stderr) == (1, True)
    assert_plain(done.stderr)
