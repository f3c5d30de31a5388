"""Inviting and revoking sites."""

from starlette.responses import Response

from rtfed.console.downloads import download
from rtfed.console.forms import beside
from rtfed.console.paging import paged
from rtfed.console.visit import Screen, Visit
from rtfed_server.console.asking import coordinator

_USUAL_DAYS, _MOST_DAYS = 7, 90


def _show(visit: Visit) -> Response:
    service = coordinator(visit)
    sites = paged(service.sites(), visit.query, lambda site: f"{site.id} {site.state} {site.fingerprint}")
    return visit.page("sites", sites=sites, server=service.server(), days=_USUAL_DAYS)


def _invite(visit: Visit) -> Response:
    site, days = visit.sent.required("site"), visit.sent.number("days", int, 1, _MOST_DAYS) or _USUAL_DAYS
    with beside("site"):
        return download(f"{site}.json", coordinator(visit).invitation(site, days=days))


def _revoke(visit: Visit) -> Response:
    site = visit.sent.text("revoked")
    visit.confirm(
        f"Revoke {site}?",
        "It is shut out at once, and its invitation no longer works. A study that includes it cannot go on.",
        "You can invite it again. It then has new keys, which the other sites have not pinned.",
        button=f"Revoke {site}",
    )
    coordinator(visit).revoke(site)
    return visit.go(visit.here(), f"{site} is revoked. Stop any open study that includes it.")


SCREENS = (Screen("/sites", _show, {"invite": _invite, "revoke": _revoke, "retype": _show}),)
