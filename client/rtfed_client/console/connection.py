"""The overview, and the site's connection to its coordinator."""

from contextlib import ExitStack
from datetime import UTC, datetime

from starlette.responses import Response

from rtfed.console.forms import FieldErrors, beside
from rtfed.console.visit import Visit
from rtfed_client.connection import checked_proxy
from rtfed_client.console.pages import page, screen
from rtfed_client.console.work import Done, as_it_stands, change, look, outcome, service, start
from rtfed_client.service import SiteService

_JOINING, _DOCTOR = "joining/", "doctor/"


def _overview(visit: Visit) -> Response:
    with look(visit) as now:
        standing = now.standing() if now.has_joined else None
        is_sound = standing is not None and not standing.fault
        studies = now.studies() if is_sound else []
        return page(
            visit,
            "overview",
            standing=standing,
            cohorts=now.cohorts(),
            receivers=now.receivers(),
            pending=[study for study in studies if study.state == "pending"],
            running=[study for study in studies if study.state == "approved"],
            finished=now.without_results(studies),
            held_up=now.held_up() if is_sound else [],
            doctor=as_it_stands(visit, _DOCTOR),
        )


def _connection(visit: Visit) -> Response:
    joining = outcome(visit, _JOINING)
    with look(visit) as now:
        standing = now.standing() if now.has_joined else None
    return page(visit, "connection", standing=standing, joining=joining, doctor=as_it_stands(visit, _DOCTOR))


def _examine(visit: Visit) -> Response:
    url = visit.url("connection")
    start(visit, _DOCTOR, "Checking the site", lambda site: (site.examine(), datetime.now(UTC)), url=url, queued=False)
    return visit.go(url)


def _proxy(visit: Visit) -> str | None:
    """As the service takes it."""
    way, address = visit.sent.text("way"), visit.sent.text("proxy")
    if address or way == "proxy":
        with beside("proxy"):
            if way in ("system", "none"):
                raise FieldErrors({"proxy": 'Choose "Through this proxy" above, or empty this field.'})
            return checked_proxy(visit.sent.required("proxy"))
    return way if way in ("system", "none") else None


def _join(visit: Visit) -> Response:
    with look(visit) as now:
        again = now.has_joined
    if again and "replace" not in visit.sent:
        raise FieldErrors({"invitation": "This site has joined already. To replace its keys, tick the box below."})
    proxy, url = _proxy(visit), visit.url("connection")
    with ExitStack() as files:
        if (invitation := files.enter_context(visit.sent.attached("invitation"))) is None:
            raise FieldErrors({"invitation": "Attach the file that the coordinator has sent you."})
        bundle, kept = files.enter_context(visit.sent.attached("authority")), files.pop_all()

    def join(site: SiteService) -> Done:
        with kept:
            member, coordinator = site.join(invitation, proxy=proxy, ca_bundle=bundle, replace=again)
        visit.jobs.forget(_DOCTOR)
        return Done(f"Joined {coordinator.address} as {member.name}.", url)

    return change(visit, _JOINING, "Joining the coordinator", join, queued=False)


def _route(visit: Visit) -> Response:
    proxy = _proxy(visit)
    with visit.sent.attached("authority") as bundle, beside("authority"):
        way = service(visit).set_route(proxy=proxy, ca_bundle=bundle)
    visit.jobs.forget(_DOCTOR)
    return visit.go(visit.here(), f"This site connects {way}. The client takes that up when it next connects.")


SCREENS = (
    screen("/", _overview, examine=_examine),
    screen("/connection", _connection, examine=_examine, join=_join, route=_route),
)
