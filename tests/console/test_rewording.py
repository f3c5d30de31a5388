"""A console rewords messages by patterns, which must not outlive the messages."""

import ast
import re
from pathlib import Path

import pytest

from rtfed.errors import InputError
from rtfed.schema.cohort_settings import SheetLayout, TableLayout, TableSettings, settled_by
from rtfed.studies.forecast import forecast
from rtfed.studies.forecast_words import forecast_remarks
from rtfed.studies.registry import changed, load_study
from rtfed_client.console.remedies import plain
from rtfed_server.console.asking import in_console_words
from rtfed_server.console.starting import FIELD_BY_HINT
from rtfed_server.service import CoordinatorService

ROOT = Path(__file__).parents[2]


def literals(node):
    """The texts in some code, with 1 for whatever is put into them, but for a settings file. Docstrings are none."""
    if isinstance(node, ast.JoinedStr):
        yield "".join(text for part in node.values for text in literals(part))
    elif isinstance(node, ast.FormattedValue):
        yield {"SETTINGS_FILE": "cohort.toml", "MAPPING_FILE": "structures.toml"}.get(ast.unparse(node.value), "1")
    elif isinstance(node, ast.Constant):
        yield str(node.value)
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from literals(child)


def said_in(party, *shared):
    files = [file for file in ROOT.glob(f"{party}.py") if "console" not in file.parts[-2:]]
    files += [file for one in shared for file in ROOT.glob(f"shared/rtfed/{one}.py")]
    return [text for file in files for text in literals(ast.parse(file.read_text(encoding="utf-8")))]


def entries_asked_for():
    """The arguments of the DICOM reader's calls of `settled_by`, where they are fixed."""
    for file in ROOT.glob("shared/rtfed/readers/dicom/*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            is_call = isinstance(node, ast.Call) and ast.unparse(node.func) == "settled_by"
            if is_call and all(isinstance(one, ast.Constant) for one in node.args):
                yield [one.value for one in node.args]


def unused(instead, said):
    """A pattern may also be for what earlier ones have made."""
    original = reworded = "\n".join(said)
    for pattern, words in instead.items():
        reworded, count = re.subn(pattern, words, reworded, flags=re.MULTILINE)
        if not (count or re.search(pattern, original, re.MULTILINE)):
            yield pattern


def test_whatever_the_coordinators_console_rewords_is_still_said(tmp_path):
    shared = "schema/*", "studies/*", "wire/messages", "planning/judging", "tasks/*/*settings"
    said = said_in("server/rtfed_server/*", *shared)
    said += forecast_remarks(study := changed(load_study("outcome"), privacy="none"), forecast(study, [9000] * 4))
    rows = (f"p{n},{40 + n % 37},{'ABC'[n % 3]},{1 + n // 2 % 2},{100 + n * 97 % 900}\n" for n in range(60))
    (table := tmp_path / "t.csv").write_text("".join(["patient_id,Age (years),Stage,status,x\n", *rows]))
    for outcome in ("Stage=A", "status=2"):  # These questions are put together from parts.
        with pytest.raises(InputError) as asked:
            CoordinatorService(tmp_path).draft_study("survival", table=table, outcomes=[outcome])
        said.append(str(asked.value))
    assert [*unused(in_console_words.instead | dict.fromkeys(map(re.escape, FIELD_BY_HINT), ""), said)] == []


def test_whatever_the_sites_console_rewords_is_still_said():
    said = said_in("client/rtfed_client/**/*", "schema/*", "studies/*", "checking/*", "readers/**/*", "exporters/*")
    said += [f"To choose, {settled_by(*entries)}" for entries in entries_asked_for()]
    of_an_option = [text.removeprefix("1") for text in said if text.startswith("1 is for")]
    said += [option + text for text in of_an_option for option in ("--export", "--protocol")]
    sheet = SheetLayout(name=None, header_row=1, columns=2, id="ID")
    said.append(TableLayout(file="t.csv", separator=",", sheets=(sheet,), settings={}).in_words(TableSettings()))
    assert [*unused(plain.instead, said)] == []
