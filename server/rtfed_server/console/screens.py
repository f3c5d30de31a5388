"""The console's menu, and all its screens."""

from starlette.responses import Response

from rtfed.console.visit import Console, Screen, Visit
from rtfed_server.console import building, sites, starting, studies
from rtfed_server.console.asking import coordinator, for_the_console


def _overview(visit: Visit) -> Response:
    service = coordinator(visit)
    known = service.studies_in_brief()
    current = [study for study in known if study.state not in ("finished", "stopped")]
    return visit.page("overview", server=service.server(), sites=service.sites(), current=current, studies=len(known))


def _confirm_restore(visit: Visit) -> Response:
    visit.confirm(
        "Is every site that was revoked still listed as revoked?",
        "Look under Sites first. A site that was revoked after the backup was made could otherwise connect again.",
        button="Yes, the sites are right",
    )
    admitted = coordinator(visit).confirm_restore()
    return visit.go(visit.url(), f"These sites may connect: {', '.join(admitted) or 'none'}.")


def _look(visit: Visit) -> Response:
    return Response(visit.running.templates.get_template("coordinator.css").render(), media_type="text/css")


_SCREENS = (
    Screen("/", _overview, {"restored": _confirm_restore}),
    *sites.SCREENS,
    *starting.SCREENS,
    *building.SCREENS,
    *studies.SCREENS,
)
CONSOLE = Console(
    "rtfed coordinator",
    "rtfed_server.console",
    {"": "Overview", "sites": "Sites", "studies": "Studies", "new": "New study"},
    [*map(for_the_console, _SCREENS), Screen("/static/coordinator.css", _look)],
)
