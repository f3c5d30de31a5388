"""A draft's form, with its faults and its forecast. Every change is kept at once, so a reload loses nothing."""

import hashlib
import secrets
from collections.abc import Callable
from functools import partial

from starlette.datastructures import ImmutableMultiDict
from starlette.responses import Response

from rtfed.console.downloads import download
from rtfed.console.forms import FieldErrors, Form, beside
from rtfed.console.jobs import Job
from rtfed.console.visit import Screen, Visit
from rtfed.errors import InputError
from rtfed.studies.forecast import Assumed, check_best, site_sizes
from rtfed_server import editing
from rtfed_server.console import labels
from rtfed_server.console.asking import coordinator, in_console_words, sentence
from rtfed_server.console.studies import start_running
from rtfed_server.drafts import Drafts, Reviewed
from rtfed_server.origins import installed_tasks
from rtfed_server.outlook import left_blank, outlook, usual_sites
from rtfed_server.study_form import COLUMNS, Group, name_of

_WAIT_SECONDS = 0.3
"""For a forecast. One that takes longer follows its page."""


def _drafts(visit: Visit) -> Drafts:
    return coordinator(visit).drafts()


def _address(visit: Visit, *more: str, **query: object) -> str:
    return visit.url("new", "drafts", visit.parts["draft"], *more, **query)


def _show(visit: Visit) -> Response:
    reviewed = _drafts(visit).review(visit.parts["draft"])
    faults = {name: sentence(fault) for name, fault in reviewed.faults.items()}
    try:
        job = _outlook(visit, reviewed)
    except FieldErrors as errors:
        job = None
        faults |= {name: in_console_words(fault) for name, fault in errors.by_field.items()}
    return visit.page(
        "draft",
        reviewed=reviewed,
        page=secrets.token_hex(8),
        task=installed_tasks()[reviewed.draft.task],
        faults=faults | dict(visit.errors),
        job=job,
        blank=left_blank(reviewed.study) if reviewed.study else [],
        labels=labels,
        words=in_console_words,
        group_names={group.name for group in reviewed.form.all_groups()},
    )


def _outlook(visit: Visit, reviewed: Reviewed) -> Job | None:
    """Those of earlier states of the form are dropped, so only one ever waits behind a slow one."""
    typed, study = Form(ImmutableMultiDict(dict(reviewed.draft.assumed))), reviewed.study
    percent, best = typed.number("events", float, 1, 99), typed.number("best", float, 0, 10**6)
    sizes, count = [], len(reviewed.named or reviewed.enrolled)
    if text := typed.text("patients"):
        with beside("patients"):
            sizes = site_sizes(text, len(reviewed.named))
            sizes = site_sizes(text, count) if len(sizes) == 1 else sizes
    if study is None:
        return None
    count, assumed = len(sizes) or count or usual_sites(study), Assumed(percent and percent / 100, best)
    if best is not None:
        with beside("best"):
            check_best(study, best)
    topic = f"forecast {reviewed.draft.id} "
    key = topic + hashlib.sha256(repr((study, count, sizes, assumed)).encode(errors="replace")).hexdigest()
    if (job := visit.jobs.find(key)) is None:
        visit.jobs.forget(topic)
        job = visit.jobs.start(key, "The forecast", visit.here(), lambda _: outlook(study, count, sizes, assumed))
    job.wait(_WAIT_SECONDS)
    return job


def _keep(visit: Visit, reshape: Callable[[editing.Content, Group], None] | None = None) -> None:
    form = visit.sent
    typed, sites = dict(form.pairs()), form.texts("sites")
    _drafts(visit).edit(visit.parts["draft"], _edition(form), form.text("page"), typed, sites, reshape)


def _edition(form: Form) -> int:
    if (edition := form.number("edition", int, 0, 10**9)) is None:
        raise InputError("The form is incomplete, and nothing was changed.")
    return edition


def _preview(visit: Visit) -> Response:
    _keep(visit)
    return _show(visit)


def _act(visit: Visit) -> Response:
    """A button that belongs to one part of the form carries that part's name. Enter in a field carries none."""
    form = visit.sent
    if part := form.text("add"):
        _keep(visit, partial(editing.add_item, name=part))
        return visit.go(_address(visit, open=part) + f"#part-{part}")
    if part := form.text("remove"):
        return _remove(visit, [part], "Remove this from the study?", part.rpartition(".")[0])
    _keep(visit)
    if part := form.text("open"):
        return visit.go(_address(visit, open=part) + f"#part-{part}")
    if form.text("column"):
        return _add_column(visit)
    return visit.go(visit.here(), "The draft is saved.")


def _add_column(visit: Visit) -> Response:
    _keep(visit)
    column = visit.sent.required("column")
    with beside("column"):
        _keep(visit, partial(editing.add_column, name=column))
    return visit.go(_address(visit) + f"#part-{name_of((*COLUMNS, column))}")


def _remove_columns(visit: Visit) -> Response:
    if not (parts := visit.sent.texts("unwanted")):
        _keep(visit)
        raise FieldErrors({"unwanted": "Tick the columns that are to be removed."})
    question = "Remove this column?" if len(parts) == 1 else f"Remove these {len(parts)} columns?"
    return _remove(visit, parts, question, name_of(COLUMNS))


def _remove(visit: Visit, parts: list[str], question: str, whole: str) -> Response:
    _keep(visit)
    named = ", ".join(map(labels.of_name, parts))
    visit.confirm(question, f"The draft loses all that it says of: {named}.", button="Remove")
    _keep(visit, partial(editing.remove, names=parts))
    return visit.go(_address(visit, open=whole) + f"#part-{whole}")


def _download(visit: Visit) -> Response:
    _keep(visit)
    draft = _drafts(visit).get(visit.parts["draft"])
    return download(f"{draft.task}-study.toml", draft.text.encode())


def _to_text(visit: Visit) -> Response:
    _keep(visit)
    return visit.go(_address(visit, "text"))


def _discard(visit: Visit) -> Response:
    visit.confirm("Discard this draft?", "It cannot be brought back. No site has seen it.", button="Discard it")
    _drafts(visit).discard(visit.parts["draft"])
    return visit.go(visit.url("studies"), "The draft is discarded.")


def _attach(visit: Visit) -> Response:
    with visit.sent.attached("model") as model, beside("model"):
        if model is None:
            raise InputError("Choose the model's file.")
        _drafts(visit).attach(visit.parts["draft"], model)
    return visit.go(visit.here())


def _run(visit: Visit) -> Response:
    _keep(visit)
    reviewed = _drafts(visit).review(visit.parts["draft"])
    if reviewed.faults or not (study := reviewed.study):
        raise InputError("The study cannot run yet, and no site has been offered it. Correct what is listed below.")
    sites = sorted(study.sites or reviewed.enrolled)
    visit.confirm(
        f"Offer \N{LEFT DOUBLE QUOTATION MARK}{reviewed.draft.title}\N{RIGHT DOUBLE QUOTATION MARK} to the sites?",
        f"It goes to {', '.join(sites)}, for their cohort {study.cohort_name}. Nothing runs until each has approved.",
        labels.cost(study.among(len(sites))),
        *labels.warnings(study),
        "From then on the study cannot be changed, only stopped. It runs while this console does, and can be resumed.",
        button="Offer the study",
    )
    draft = reviewed.draft
    return start_running(visit, _drafts(visit).begin(draft.id, draft.edition), draft.title)


def _show_text(visit: Visit) -> Response:
    return visit.page("draft_text", draft=_drafts(visit).get(visit.parts["draft"]))


def _keep_text(visit: Visit) -> Response:
    with beside("text"):
        _drafts(visit).rewrite(visit.parts["draft"], _edition(visit.sent), visit.sent.required("text"))
    return visit.go(_address(visit))


_ACTIONS = {
    "": _act,
    "preview": _preview,
    "add-column": _add_column,
    "remove-columns": _remove_columns,
    "download": _download,
    "text": _to_text,
    "discard": _discard,
    "attach": _attach,
    "run": _run,
}
SCREENS = (
    Screen("/new/drafts/{draft}", _show, _ACTIONS),
    Screen("/new/drafts/{draft}/text", _show_text, {"keep": _keep_text}),
)
