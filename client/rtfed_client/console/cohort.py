"""One cohort: its check, who is usable and who is not, and the received patients who wait."""

from collections.abc import Callable
from typing import Any

from starlette.responses import Response

from rtfed.checking.findings import Verdict
from rtfed.checking.page import picture_blocks
from rtfed.checking.remarks import summed_up
from rtfed.checking.showing import MOST_LINES, column_doubts, headline
from rtfed.console.paging import paged
from rtfed.console.visit import Visit
from rtfed.errors import InputError
from rtfed.listing import SHORT_ID
from rtfed.report.page import Page
from rtfed.studies.registry import task_names
from rtfed_client.checks import Checked
from rtfed_client.cohorts import AddedCohort
from rtfed_client.console.pages import page, screen
from rtfed_client.console.work import as_it_stands, look, looked_up, service, start, value_of
from rtfed_client.looking import Look

_GROUPS: dict[str, tuple[str, Callable[[Verdict], bool]]] = {
    "left-out": ("Left out", lambda verdict: verdict.reason is not None),
    "remarks": ("Worth a look", lambda verdict: bool(verdict.remarks)),
    "usable": ("Usable", lambda verdict: verdict.reason is None),
}


def forget_checks(visit: Visit, name: str = "") -> None:
    """Of one cohort, or of all."""
    for kind in ("check", "trial", "pictures"):
        visit.jobs.forget(f"{kind}/{name}/" if name else f"{kind}/")


def latest_check(visit: Visit, now: Look) -> Checked | None:
    """While another is made, the one before it."""
    name = visit.parts["name"]
    job = visit.jobs.find(f"check/{name}/")
    checked: Checked | None = value_of(job)
    if job and checked and not now.may_show(checked):
        job.result.value = None
        for kind in ("trial", "pictures"):
            visit.jobs.forget(f"{kind}/{name}/")
        return None
    return checked


def about_cohort(visit: Visit, now: Look) -> dict[str, Any]:
    """What each of a cohort's pages shows."""
    name = visit.parts["name"]
    checking = as_it_stands(visit, f"check/{name}/")
    cohort, checked = now.cohort(name), latest_check(visit, now)
    return {
        "name": name,
        "cohort": cohort,
        "checking": checking,
        "checked": checked,
        "headline": headline(checked.findings) if checked and checked.findings else "",
        "is_stale": checked is not None and checked.stamp != now.cohort_stamp(name),
        "receiver_runs": now.receiver_runs(name),
    }


def check_anew(visit: Visit, purpose: str, earlier: Checked | None) -> None:
    name = visit.parts["name"]
    earlier = earlier if earlier and earlier.purpose == purpose else None
    forget_checks(visit, name)
    start(
        visit,
        f"check/{name}/",
        f'Checking the cohort "{name}"',
        lambda site: site.check_cohort(name, purpose, earlier),
        meanwhile=earlier,
    )


def check(visit: Visit) -> Response:
    with look(visit) as now:
        earlier = latest_check(visit, now)
    check_anew(visit, visit.sent.text("purpose"), earlier)
    return visit.go(visit.here())


def _cohort(visit: Visit) -> Response:
    name = visit.parts["name"]
    with look(visit) as now:
        about = about_cohort(visit, now)
        offers = [study for study in now.studies() if study.cohort == name]
        sharing = now.sharing_settings(name)
    cohort: AddedCohort = about["cohort"]
    checked: Checked | None = about["checked"]
    try:
        reading, questions = cohort.reading(), cohort.questions()
    except InputError as error:
        reading, questions = "It cannot be read until the settings can.", [str(error)]
    asked = visit.query.text("for") or (checked.purpose if checked else None)
    offers = [study for study in offers if study.state == "pending" or study.id == asked]
    purposes = {study.id: f"The offer {study.id[:SHORT_ID]}: {study.title or study.task:.70}" for study in offers}
    purposes |= {"": "No study: who can be read"} | {
        task: f"The task {task}, by its default study" for task in task_names()
    }
    usual = offers[0].id if offers else name if name in purposes else ""
    findings = checked.findings if checked else None
    verdicts = findings.verdicts if findings else []
    groups = {key: (label, [*filter(belongs, verdicts)]) for key, (label, belongs) in _GROUPS.items()}
    shown = visit.query.text("show")
    shown = shown if shown in groups else "left-out" if groups["left-out"][1] else "usable"
    return page(
        visit,
        "cohort",
        **about,
        is_there=cohort.path.exists(),
        sharing=sharing,
        reading=reading,
        questions=questions,
        purposes=purposes,
        purpose=usual if asked is None else asked,
        doubts=column_doubts(findings) if findings else [],
        causes=summed_up(findings.left_out)[:MOST_LINES] if findings else [],
        groups=groups,
        shown=shown,
        patients=paged(groups[shown][1], visit.query, lambda one: f"{one.id} {one.reason.text if one.reason else ''}"),
    )


def _pictures(visit: Visit) -> Response:
    with look(visit) as now:
        about = about_cohort(visit, now)
    drawing, checked = None, about["checked"]
    if checked and (findings := checked.findings):
        key, stamp = f"pictures/{checked.name}/", checked.time.isoformat()
        drawing = looked_up(visit, key, stamp, "Drawing", lambda _: Page("", [*picture_blocks(findings)]), draws=True)
    return page(visit, "pictures", **about, drawing=drawing)


def _received(visit: Visit) -> Response:
    with look(visit) as now:
        about, waiting = about_cohort(visit, now), now.waiting(visit.parts["name"])
    return page(visit, "received", **about, waiting=paged(waiting, visit.query, lambda patient: patient.id))


def _accept(visit: Visit) -> Response:
    patient = visit.sent.required("patient")
    visit.confirm(
        f"Go on with what has come of {patient}?",
        "You say that nothing more will come. The receiver then adds the patient to the cohort, if what has come can be"
        " read as a plan with its dose.",
        button="Accept",
    )
    service(visit).accept_waiting(visit.parts["name"], patient)
    return visit.go(visit.here(), "Accepted. The receiver now looks at the patient again.")


def _discard(visit: Visit) -> Response:
    patient = visit.sent.required("patient")
    visit.confirm(
        f"Discard what is held of {patient}?",
        "Those of their objects that no study reads are deleted. The planning system can send them again.",
        button="Discard",
    )
    service(visit).discard_waiting(visit.parts["name"], patient)
    return visit.go(visit.here(), "Discarded. What studies read stays.")


SCREENS = (
    screen("/cohorts/{name}", _cohort, check=check),
    screen("/cohorts/{name}/pictures", _pictures, check=check),
    screen("/cohorts/{name}/received", _received, accept=_accept, discard=_discard),
)
