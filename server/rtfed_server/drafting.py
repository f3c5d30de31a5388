"""A study file to begin with."""

import re
import tomllib
from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile
from pathlib import Path

from rtfed.errors import InputError
from rtfed.events import say
from rtfed.files import file_sha256
from rtfed.readers.tables.choosing import open_table
from rtfed.readers.tables.clinical import read_clinical
from rtfed.readers.tables.draft import draft_schema, draft_toml
from rtfed.readers.tables.files import MERGED, illegible
from rtfed.readers.tables.layout import Table
from rtfed.schema import units
from rtfed.schema.cohort_settings import CohortSettings, read_settings
from rtfed.schema.columns import Column, TableSchema
from rtfed.schema.documents import as_toml, validated
from rtfed.schema.patient import Value
from rtfed.schema.study import Study
from rtfed.studies.model_file import load_model
from rtfed.studies.regional_study import regional_study_text
from rtfed.studies.registry import budget_of, load_study, load_task, settings_of
from rtfed_server.draft_endpoint import Endpoint
from rtfed_server.draft_leaks import leaks

_WRITTEN_OUT = ("[settings.region]", "[settings.protocol]")


def draft_study(
    task: str,
    table: Path | None,
    outcomes: Sequence[str],
    model: Path | None,
    evaluate: bool,
    region: str | Path | None = None,
    protocol: str | Path | None = None,
) -> str:
    if evaluate and (region or protocol):
        raise InputError("--evaluate-only takes the region and the protocol from the model.")
    top, *sections = re.split(r"(?m)^(?=\[)", regional_study_text(task, region, protocol))
    if evaluate and (model is None or table):
        raise InputError("--evaluate-only needs --model, and takes its columns from there.")
    if outcomes and not table:
        raise InputError("--outcome names a column of the table that --from gives.")
    if model:
        card = load_model(model).card
        if (its_task := card.task) != task:
            raise InputError(f'{model} is a model of the task "{its_task}".')
        if not (evaluate or load_task(task).starts_from_a_model):
            raise InputError(f'The task "{task}" always trains afresh. It can only evaluate a model: --evaluate-only')
        top = _for_validating(top, card.study.title or task) if evaluate else top
        top = f'{top.rstrip()}\n\nstart_from = "{file_sha256(model)}"  # give the file with --model\n\n'
    if evaluate:
        return f"{top.rstrip()}\nevaluate_only = true  # on every patient, with the model's own settings and columns\n"
    if table is None:
        return top + "".join(sections)
    last = "".join(section for section in sections if section.startswith(_WRITTEN_OUT))
    start = top + "".join(one for one in sections if not (re.match(r"\[+table\b", one) or one.startswith(_WRITTEN_OUT)))
    return _with_columns(load_study(task), start.rstrip() + "\n\n", table, outcomes, last)


def columns_in(path: Path) -> dict[str, Column]:
    """Those that a draft from this table would have, among which its outcome is chosen."""
    return draft_schema(_opened(path)[0]).columns


def _opened(path: Path) -> tuple[Table, CohortSettings]:
    settings = CohortSettings(table=read_settings(path).table)
    if not path.exists() or (table := open_table(path, settings, alone=True)) is None:
        raise InputError(f"{path}: there is no table here.")
    _check_legible(table)
    return table, settings


def _for_validating(top: str, title: str) -> str:
    """The default study's purpose would tell the sites' admins, and a paper's methods, of another study."""
    lines = list(dropwhile(lambda line: line.startswith("#"), top.splitlines(keepends=True)))
    texts = {"title": title, "purpose": "Validate a model that has been developed before. Nothing is trained."}
    keys = (line.partition(" = ")[0] for line in lines)
    own = (f"{key} = {as_toml(texts[key])}\n" if key in texts else line for key, line in zip(keys, lines, strict=True))
    return "".join(own)


def _with_columns(default: Study, start: str, path: Path, outcomes: Sequence[str], last: str) -> str:
    if not hasattr(settings_of(default), "table"):
        raise InputError(f'The task "{default.task}" reads no clinical table, so --from does not apply.')
    table, settings = _opened(path)
    drafted = draft_schema(table)
    endpoint = Endpoint(dict(drafted.columns), _values(table, drafted, settings))
    usual = {column.type: name for name, column in default.table.columns.items() if column.outcome}
    is_timed = "number" in usual and units.convertible(default.table.columns[usual["number"]].unit, "days")
    for given in outcomes:
        endpoint.take(given, is_timed=is_timed)
    predicts = not load_task(default.task).describes
    if predicts and sum(x.outcome and x.type == "yes-no" for x in default.table.columns.values()) == 1:
        if not endpoint.events:
            endpoint.find_event(usual["yes-no"])
        if is_timed and not endpoint.times:
            endpoint.find_time(usual["number"])
    left_out = leaks(endpoint) if predicts and endpoint.events else {}
    for name, remark in endpoint.remarks.items():
        say(f"Outcome: {name}. {remark}")
    for name, reason in left_out.items():
        say(f"Left out {name}: {reason}.")
    start += _competing(endpoint, predicts=predicts)
    text = start + draft_toml(drafted.model_copy(update={"columns": endpoint.columns}), endpoint.remarks, left_out)
    text += f"\n{last}" if last else ""
    if fault := _fault(text):
        say(f"The draft needs an edit before it can run. {fault}")
    return text


def _competing(endpoint: Endpoint, *, predicts: bool) -> str:
    """Lines that end a survival study's model, or a description's settings."""
    if not endpoint.competing:
        return ""
    event, rival = next(iter(endpoint.competing.items()))
    keys = {"event": event, "competing": [rival]}
    if predicts:
        return "".join(f"{key} = {as_toml(value)}\n" for key, value in keys.items()) + "\n"
    return f"curves = {as_toml([{'time': time, **keys} for time in endpoint.times[:1]])}\n\n"


def _values(table: Table, drafted: TableSchema, settings: CohortSettings) -> dict[str, list[Value]]:
    """By column, each patient's value as a site would read it."""
    rows = read_clinical(table, drafted, replace(settings, at_site=True)).values()
    return {name: [row.values.get(name) for row in rows] for name in drafted.columns}


def _check_legible(table: Table) -> None:
    """A draft that passed over such cells would lack their levels."""
    if not table.ids:
        raise InputError(f"{table.path}: there is a header, but no patient below it.")
    for part in table.parts:
        for row in part.rows:
            if cause := next((illegible(x) for x in row.cells if x != MERGED and illegible(x)), None):
                raise InputError(f"{part.place}, row {row.number}: a cell {cause}")


def _fault(text: str) -> str:
    try:
        budget_of(validated(Study, tomllib.loads(text), "The study"))
    except InputError as error:
        return str(error)
    return ""
