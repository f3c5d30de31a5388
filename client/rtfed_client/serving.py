"""Joins a coordinator, and stays connected to it."""

import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from rtfed.errors import InputError
from rtfed.events import say
from rtfed.locks import Busy
from rtfed.schema.stored import read_stored
from rtfed.wire.invitation import Invitation
from rtfed.wire.keys import Keys
from rtfed_client.app import client_app
from rtfed_client.connection import Connection, Unreachable
from rtfed_client.home import Membership, Route, SiteHome
from rtfed_client.node import Node, public_node_key
from rtfed_client.offers import all_offered
from rtfed_client.site import Site

_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 10.0
_FINAL_CAUSES = ("revoked", "key")


def join(home: SiteHome, file: Path, route: Route, *, replace: bool) -> Membership:
    invitation = read_stored(Invitation, file)
    invitation_keys, again = Keys(bytes.fromhex(invitation.secret)), home.has_joined
    if again and home.membership.invitation == invitation_keys.public_signing:
        raise InputError("This site has joined with that invitation already. Start it with: rtfed client")
    if again and not replace:
        raise InputError(
            f"{home.folder} has joined {home.membership.coordinator.address} already. With --replace, the site gets"
            " new keys and ends its open studies; its ledger stays."
        )
    if invitation.expires < datetime.now(UTC):
        raise InputError(f"The invitation expired at {invitation.expires:%Y-%m-%d %H:%M} UTC. Ask for a new one.")
    try:
        invitation.coordinator.tls()
    except (OSError, ValueError, TypeError):
        raise InputError(f"{file} is damaged: it holds no certificate. Ask for it again.") from None
    with home.as_only_client():
        membership = home.begin_joining(invitation)
        with closing(Connection(membership, route)) as connection:
            connection.enrol(invitation_keys, public_node_key(membership.keys))
        for offered in all_offered(home):
            offered.end("stopped")
        home.save_route(route)
        home.finish_joining()
        home.ledger.note("", "joined", f"{invitation.coordinator.address} as {invitation.site}")
    return membership


def serve(home: SiteHome) -> None:
    """Returns only by raising: for a revoked key, an old copy of the home, or a ledger that cannot be read."""
    with home.as_only_client():
        home.ledger.studies()
        home.policy.model_dump()
        home.check_current()
        site, membership = Site(home), home.membership
        app = client_app(site.handle, membership.keys, membership.coordinator.key, site.rejected)
        pause, told = _FIRST_PAUSE_SECONDS, None
        while True:
            try:
                with closing(Connection(membership, home.route)) as connection:
                    site.greet(connection.hello)
                    node = Node(connection)
                    if told != "":
                        say(f"Connected to {membership.coordinator.address} as {membership.name}, {connection.way}.")
                    told = ""
                    while True:
                        if not node.answer_next(app):
                            time.sleep(_FIRST_PAUSE_SECONDS)
                        site.tend()
                        pause = _FIRST_PAUSE_SECONDS
            except Busy as busy:
                say(str(busy))
            except Unreachable as fault:
                if fault.cause in _FINAL_CAUSES:
                    raise
                if fault.cause != told:
                    say(f"{fault} Trying again.")
                told = fault.cause
                time.sleep(pause)
                pause = min(1.5 * pause, _LONGEST_PAUSE_SECONDS)
