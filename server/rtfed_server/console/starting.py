"""Begins a draft: from a task, with a region, a table or a model; or from a study file.

An attached table lasts only while it is read. The browser holds it, and sends it again with each change.
"""

import secrets
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from starlette.datastructures import ImmutableMultiDict
from starlette.responses import Response

from rtfed.console.forms import FieldErrors, Form, beside, by_name
from rtfed.console.jobs import Job
from rtfed.console.visit import Screen, Visit
from rtfed.errors import InputError, RtfedError
from rtfed.schema.columns import Column
from rtfed_server.console.asking import coordinator, in_console_words
from rtfed_server.origins import InstalledTask, installed_tasks, outcomes, protocols, regions
from rtfed_server.study_form import NONE

_FILES = ("table", "model", "region_file", "protocol_file")
_WAIT_SECONDS = 0.5
"""For a table. One that takes longer gets a page that shows the progress."""
FIELD_BY_HINT = {
    "--evaluate-only": "model",
    "in which unit": "unit",
    "a second --outcome": "time",
    "Besides the event": "rivals",
    'after "/"': "rivals",
    "=VALUE": "values",
    'after "="': "values",
    "--outcome": "event",
}
"""Of a fault of the drafting as a whole. The first that it holds counts."""


@dataclass
class _Trial:
    """How far a form and its files could be understood."""

    form: Form | None = None
    columns: Mapping[str, Column] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    text: str = ""
    errors: FieldErrors | None = None
    draft: str = ""
    """Its ID, once it is kept."""


def _tasks(visit: Visit) -> Response:
    return visit.page("new", tasks=installed_tasks().values())


def _open(visit: Visit) -> Response:
    with visit.sent.attached("file") as file, beside("file"):
        if file is None:
            raise InputError("Choose a study file.")
        return visit.go(visit.url("new", "drafts", coordinator(visit).drafts().from_file(file)))


def _task(visit: Visit) -> InstalledTask:
    if (task := installed_tasks().get(visit.parts["task"])) is None:
        raise InputError("No such task is installed.")
    return task


def _show(visit: Visit) -> Response:
    if visit.form or not (job := visit.jobs.find(f"drafting {visit.query.text('job')}")):
        return _page(visit, _Trial(visit.form))
    if job.is_busy:
        waiting = visit.page("drafting", job=job)
        waiting.headers["refresh"] = "1"
        return waiting
    visit.error = job.error and RtfedError(in_console_words(job.error))
    return _page(visit, job.result or _Trial())


def _page(visit: Visit, trial: _Trial) -> Response:
    if trial.draft:
        return visit.go(visit.url("new", "drafts", trial.draft))
    visit.form, visit.error = trial.form, trial.errors or visit.error
    headings = {name: next(iter(column.headers), name) for name, column in trial.columns.items()}
    return visit.page(
        "start",
        task=_task(visit),
        regions=regions(),
        protocols=protocols(),
        columns=trial.columns,
        headings=headings,
        times={name: headings[name] for name, column in trial.columns.items() if column.type == "number"},
        notes=list(map(in_console_words, trial.notes)),
        is_preview=visit.form is not None and visit.form.text("do") == "try",
    )


def _try(visit: Visit) -> Response:
    with ExitStack() as attached:
        return _page(visit, _tried(visit, _copies(visit, attached), keep=False))


def _continue(visit: Visit) -> Response:
    with ExitStack() as attached:
        if not (table := (files := _copies(visit, attached))["table"]):
            return _page(visit, _tried(visit, files, keep=True))
        copies = attached.pop_all()

    def work(_: Job) -> _Trial:
        with copies:
            return _tried(visit, files, keep=True)

    address = visit.here(job=(token := secrets.token_hex(4)))
    job = visit.jobs.start(f"drafting {token}", f"Drafting a study from {table.name}", address, work, queued=False)
    job.wait(_WAIT_SECONDS)
    return visit.go(address)


def _copies(visit: Visit, attached: ExitStack) -> dict[str, Path | None]:
    return {name: attached.enter_context(visit.sent.attached(name)) for name in _FILES}


def _tried(visit: Visit, files: Mapping[str, Path | None], *, keep: bool) -> _Trial:
    trial = _Trial(Form(ImmutableMultiDict(visit.sent.pairs())))  # A job keeps it, so it holds no file.
    try:
        with by_name([file for file in files.values() if file]):
            _draft(visit, files, trial)
        if keep:
            trial.draft = coordinator(visit).drafts().new(trial.text, files["model"], trial.notes)
    except FieldErrors as errors:
        trial.errors = FieldErrors({name: in_console_words(fault) for name, fault in errors.by_field.items()})
    return trial


def _draft(visit: Visit, files: Mapping[str, Path | None], trial: _Trial) -> None:
    form, listener = visit.sent, Job("", "", "", queued=False)
    service, table, model = coordinator(visit, listener), files["table"], files["model"]
    if table:
        with beside("table"):
            trial.columns = service.columns_in(table)
            if not trial.columns:
                raise InputError(f"{table.name} has no column of numbers, dates or a few recurring values.")
    try:
        trial.text = service.draft_study(
            _task(visit).name,
            table=table,
            outcomes=_outcomes(form, trial.columns),
            model=model,
            evaluate_only=form.text("use") == "validate" or bool(model and not _task(visit).starts_from_a_model),
            region=files["region_file"] or _shipped(form, "region", regions()),
            protocol=files["protocol_file"] or _shipped(form, "protocol", protocols()),
        )
    except InputError as error:
        raise FieldErrors({_field_of(str(error), files): str(error)}) from None
    trial.notes = list(dict.fromkeys(listener.notes))


def _shipped(form: Form, name: str, known: Mapping[str, str]) -> str | None:
    return form.text(name) if form.text(name) in known else None


def _outcomes(form: Form, columns: Mapping[str, Column]) -> list[str]:
    """A column that was chosen for an earlier table does not count."""
    event, time = (form.text(name) if form.text(name) in columns else "" for name in ("event", "time"))
    if not columns and (form.text("event") or form.text("time")):
        raise FieldErrors({"table": "Choose the table again. It is not kept between pages."})
    values, rivals = (
        [word.strip() for word in form.text(name).split(",") if word.strip()] for name in ("values", "rivals")
    )
    if columns and values and not event:
        raise FieldErrors({"event": "Choose the column that has those values."})
    if columns and form.text("unit") and not time:
        raise FieldErrors({"time": "Choose the column that has that unit."})
    if columns and rivals and not values:
        raise FieldErrors({"values": "With a competing event, give these too."})
    return outcomes(event, values, [] if rivals == [NONE] else rivals or None, time, form.text("unit"))


def _field_of(fault: str, files: Mapping[str, Path | None]) -> str:
    named = {str(file): name for name, file in files.items() if file}
    return next((name for hint, name in (named | FIELD_BY_HINT).items() if hint in fault), "whole")


SCREENS = (
    Screen("/new", _tasks, {"open": _open}),
    Screen("/new/{task}", _show, {"try": _try, "draft": _continue}),
)
