"""A study file to begin with."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path

from rtfed.errors import InputError
from rtfed.events import say
from rtfed.files import file_sha256
from rtfed.readers.tables.draft import draft_schema, draft_toml
from rtfed.readers.tables.files import illegible
from rtfed.readers.tables.headers import header_key
from rtfed.readers.tables.layout import Table, read_table
from rtfed.schema.columns import Column
from rtfed.schema.documents import as_toml, validated
from rtfed.schema.study import Study
from rtfed.studies.model_file import load_model
from rtfed.studies.registry import budget_of, load_study, load_task, settings_of

_TIME_UNIT = re.compile(r"(?<![a-z])(day|week|month|year)s?(?![a-z])")
_LIKE_AN_OUTCOME = re.compile(r"dead|death|died|event|toxic|recur|surviv|follow|(?<![a-z])(os|fu)(?![a-z])")


def draft_study(task: str, table: Path | None, outcomes: Sequence[str], model: Path | None, evaluate: bool) -> str:
    top, *sections = re.split(r"(?m)^(?=\[)", load_task(task).study_file.read_text(encoding="utf-8"))
    if evaluate and (model is None or table):
        raise InputError("--evaluate-only needs --model, and takes its columns from there.")
    if outcomes and not table:
        raise InputError("--outcome names a column of the table that --from gives.")
    if model:
        if (its_task := load_model(model).card.task) != task:
            raise InputError(f'{model} is a model of the task "{its_task}".')
        if not (evaluate or load_task(task).starts_from_a_model):
            raise InputError(f'The task "{task}" always trains afresh. It can only evaluate a model: --evaluate-only')
        top = f'{top.rstrip()}\n\nstart_from = "{file_sha256(model)}"  # give the file with --model\n\n'
    if evaluate:
        return f"{top.rstrip()}\nevaluate_only = true  # on every patient, with the model's own settings and columns\n"
    if table is None:
        return top + "".join(sections)
    start = top + "".join(section for section in sections if not re.match(r"\[+table\b", section))
    return _with_columns(load_study(task), start.rstrip() + "\n\n", table, outcomes)


def _with_columns(default: Study, start: str, path: Path, outcomes: Sequence[str]) -> str:
    if not hasattr(settings_of(default), "table"):
        raise InputError(f'The task "{default.task}" reads no clinical table, so --from does not apply.')
    table = read_table(path)
    _check_legible(table)
    columns, text = draft_schema(table).columns, start + draft_toml(table)
    if outcomes:
        text = _marked(text, {(name := _named(given, columns)): columns[name] for given in outcomes}, "")
    elif _fault(text) and (guessed := _guesses(default, columns)):
        text = _marked(text, guessed, "  # a guess: confirm it")
        say(f"Guessed as the outcome: {', '.join(guessed)}. If that is wrong, give --outcome COLUMN.")
    if fault := _fault(text):
        say(f"The draft needs an edit before it can run. {fault}")
    return text


def _check_legible(table: Table) -> None:
    """A draft that passed over such cells would lack their levels."""
    if not table.ids:
        raise InputError(f"{table.path}: there is a header, but no patient below it.")
    for part in table.parts:
        for row in part.rows:
            if cause := next(filter(None, map(illegible, row.cells)), None):
                raise InputError(f"{part.place}, row {row.number}: a cell {cause}")


def _fault(text: str) -> str:
    try:
        budget_of(validated(Study, tomllib.loads(text), "The study"))
    except InputError as error:
        return str(error)
    return ""


def _named(given: str, columns: Mapping[str, Column]) -> str:
    for name, column in columns.items():
        if header_key(given) in map(header_key, (name, *column.headers)):
            return name
    raise InputError(f'--outcome "{given}" is not among the drafted columns: {", ".join(columns)}.')


def _time_unit(name: str, column: Column) -> str:
    found = _TIME_UNIT.search(column.unit or name) if column.type == "number" else None
    return f"{found[1]}s" if found else ""


def _guesses(default: Study, columns: Mapping[str, Column]) -> dict[str, Column]:
    """For each outcome of the default study, the column of that name, or else the likeliest of its sort."""
    guessed = {}
    for name, wanted in default.table.columns.items():
        sort = wanted.type, bool(_time_unit(name, wanted))
        alike = [
            drafted for drafted, column in columns.items() if (column.type, bool(_time_unit(drafted, column))) == sort
        ]
        if wanted.outcome and alike:
            likely = [drafted for drafted in alike if _LIKE_AN_OUTCOME.search(drafted)] or alike
            chosen = name if name in alike else likely[-1]
            guessed[chosen] = columns[chosen]
    return guessed


def _marked(text: str, outcomes: Mapping[str, Column], remark: str) -> str:
    for name, column in outcomes.items():
        heading = f"[table.columns.{name if name.isascii() else as_toml(name)}]\n"
        unit = "" if column.unit else _time_unit(name, column)
        unit_line = f'unit = "{unit}"\n' if unit else ""
        text = text.replace(f"\n{heading}", f"\n{heading}outcome = true{remark}\n{unit_line}")
    return text
