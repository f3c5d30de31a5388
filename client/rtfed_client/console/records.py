"""What the site keeps on record: pinned peers, exclusions, the budget and the log."""

from starlette.responses import Response

from rtfed.console.downloads import download
from rtfed.console.forms import beside
from rtfed.console.paging import paged
from rtfed.console.visit import Visit
from rtfed.report.files import as_csv
from rtfed_client.console.cohort import forget_checks
from rtfed_client.console.pages import page, screen
from rtfed_client.console.work import Done, change, look, looked_up, outcome, service, value_of
from rtfed_client.service import SiteService

_EXCLUDING = "excluding/"


def _peers(visit: Visit) -> Response:
    with look(visit) as now:
        standing, peers = now.standing(), now.peers()
    pinned = paged(peers.pinned, visit.query, lambda pin: f"{pin.of} {pin.fingerprint}")
    return page(visit, "peers", standing=standing, pinned=pinned, unpinned=peers.unpinned)


def _pin(visit: Visit) -> Response:
    with beside("fingerprint"):
        names = service(visit).set_pinned([visit.sent.required("fingerprint")], pinned=True)
    unknown = (
        "Pinned, but no offer so far has this fingerprint. If one should, check the digits with that site's admin."
    )
    return visit.go(visit.here(), f"Pinned: {', '.join(names)}." if names else unknown)


def _unpin(visit: Visit) -> Response:
    fingerprint = visit.sent.required("pinned")
    visit.confirm(
        f"Unpin {fingerprint}?",
        "This site then refuses every request of a study that relies on these keys, even of one that is running.",
        button="Unpin",
    )
    names = service(visit).set_pinned([fingerprint], pinned=False)
    return visit.go(visit.here(), f"Unpinned: {', '.join(names) or fingerprint}.")


def _exclusions(visit: Visit) -> Response:
    excluding = outcome(visit, _EXCLUDING)
    with look(visit) as now:
        return page(visit, "exclusions", excluded=now.count_excluded(), excluding=excluding)


def _exclude(visit: Visit) -> Response:
    patient, url = visit.sent.required("patient"), visit.here()
    if "confirmed" not in visit.sent:
        with look(visit) as now:
            studies = now.count_studies_of(patient)
        known = (
            f"{studies} {'study' if studies == 1 else 'studies'} here"
            if studies
            else "no study here, so check that it is right"
        )
        visit.confirm(
            f"Exclude {patient} for good?",
            f"This ID has been in {known}.",
            "The patient is left out of all later releases, also in running studies. rtfed erases its own copies of"
            " them, the reports that show them, and all advice that this console keeps.",
            "It cannot be undone, and what has left the site stays out.",
            button="Exclude the patient",
        )

    def exclude(site: SiteService) -> Done:
        try:
            site.exclude(patient)
        finally:
            forget_checks(visit)
            visit.jobs.forget("proposal/")
        return Done("Excluded from all later releases, and erased from all of rtfed's own copies.", url)

    return change(visit, _EXCLUDING, "Excluding the patient", exclude, queued=False)


def _budget(visit: Visit) -> Response:
    with look(visit) as now:
        stamp, (policy, file) = now.budgets_stamp(), now.policy()
        studies = {study.id: study for study in now.studies()}
    adding = looked_up(visit, "budget/", stamp, "Adding up the patients' budgets", lambda now: now.spending())
    spending = value_of(adding)
    titles = {study.id: study.title or study.task for study in studies.values()}
    costs = paged(
        spending.studies[::-1] if spending else [],
        visit.query,
        lambda cost: f"{cost.id} {cost.cohort} {titles.get(cost.id, '')}",
    )
    return page(visit, "budget", adding=adding, costs=costs, titles=titles, policy=policy, file=str(file))


def _log(visit: Visit) -> Response:
    with look(visit) as now:
        entries = paged(
            now.log(), visit.query, lambda entry: f"{entry.time} {entry.study} {entry.event} {entry.detail}"
        )
    return page(visit, "log", entries=entries)


def _whole_log(visit: Visit) -> Response:
    with look(visit) as now:
        rows = [(entry.id, entry.time, entry.study, entry.event, entry.detail) for entry in reversed(now.log())]
    return download("log.csv", as_csv(("id", "time", "study", "event", "detail"), rows))


SCREENS = (
    screen("/peers", _peers, needs_joining=True, pin=_pin, unpin=_unpin),
    screen("/exclusions", _exclusions, needs_joining=True, exclude=_exclude),
    screen("/budget", _budget, needs_joining=True),
    screen("/log", _log, needs_joining=True),
    screen("/log/all", _whole_log, needs_joining=True),
)
