"""Checks all that a site needs in order to take part."""

from collections.abc import Callable
from contextlib import closing
from functools import partial

from rtfed.errors import InputError, RtfedError
from rtfed.homes import is_held
from rtfed.schema.keys import fingerprint
from rtfed_client import backups
from rtfed_client.cohorts import AddedCohort, added_cohorts
from rtfed_client.connection import Connection
from rtfed_client.home import SiteHome
from rtfed_client.node import Node


def examine(home: SiteHome) -> list[dict[str, object]]:
    membership = home.membership

    def keys() -> str:
        own, theirs = fingerprint(membership.keys.public_signing), fingerprint(membership.coordinator.key)
        return f"{membership.name} is {own}; its coordinator is {theirs}."

    def ledger() -> str:
        home.check_current()
        return f"It holds {len(home.ledger.studies())} studies."

    def policy() -> str:
        return f"Epsilon {home.policy.study_epsilon:g} a study, and {home.policy.lifetime_epsilon:g} in all."

    def connection() -> str:
        with closing(Connection(membership, home.route)) as way:
            welcome = way.hello()
            Node(way)
            backups.stop_if_behind(home, backups.own_receipts(home, welcome.receipts))
            return f"The coordinator answers at {membership.coordinator.address}, {way.way}."

    def client() -> str:
        return "It is running." if is_held(home.lock_file) else "It is not running. Start it with: rtfed client"

    checks = {"keys": keys, "connection": connection, "ledger": ledger, "policy": policy, "client": client}
    cohorts = {f"cohort {name}": partial(_cohort, cohort) for name, cohort in added_cohorts(home.folder).items()}
    return [_run(name, check) for name, check in (checks | cohorts).items()]


def _cohort(cohort: AddedCohort) -> str:
    if not cohort.path.exists():
        raise InputError(f"{cohort.path} is not there.")
    cohort.settings()
    return str(cohort.path)


def _run(name: str, check: Callable[[], str]) -> dict[str, object]:
    try:
        return {"id": name, "ok": True, "cause": None, "detail": check()}
    except (RtfedError, OSError) as error:
        return {"id": name, "ok": False, "cause": getattr(error, "cause", name), "detail": str(error)}
