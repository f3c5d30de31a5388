"""Simulated sites and their coordinator: the real gate and the real Flower apps, with throwaway ledgers."""

import hashlib
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any, TypeVar

from rtfed.federation.protocol import Federation
from rtfed.privacy.budget import PrivacyBudget
from rtfed.privacy.randomness import Keystream
from rtfed.privacy.release import AnyPart
from rtfed.schema.study import Study
from rtfed.studies.extraction import Case
from rtfed.wire.keys import Keys
from rtfed.wire.messages import Member, Terms
from rtfed_client.app import client_app
from rtfed_client.gate import Gate
from rtfed_client.ledger import Ledger
from rtfed_client.patients import Participant, Pseudonyms
from rtfed_client.policy import Policy
from rtfed_server.broadcast import Broadcaster
from rtfed_server.federation import GridFederation
from rtfed_sim.grid import InProcessGrid

T = TypeVar("T")

ANYTHING_GOES = Policy(study_epsilon=1e9, lifetime_epsilon=1e9, allow_shared_noise=True, allow_no_noise=True)
_FIRST_NODE = 2

SiteCases = Mapping[AnyPart, Sequence[Case]]


def run_consortium(
    study: Study,
    budget: PrivacyBudget,
    sites: Mapping[str, SiteCases],
    conduct: Callable[[Federation], T],
    seed: int,
    start: Any = None,
) -> T:
    """Calls `conduct` at the coordinator. The seed fixes the noise, so nothing that comes out is private."""
    coordinator = Keys()
    site_keys = [Keys() for _ in sites]
    roster = [
        Member(name=f"site-{number}", signing=keys.public_signing, exchange=keys.public_exchange)
        for number, keys in enumerate(site_keys, 1)
    ]
    terms = Terms(study=study, roster=tuple(roster), nonce=secrets.token_hex(32))
    # A centre's own name may be any text, which a roster does not take.
    nodes = {
        node: member.model_copy(update={"name": name})
        for node, (member, name) in enumerate(zip(roster, sites, strict=True), _FIRST_NODE)
    }
    with ExitStack() as stack:
        apps = {}
        for node, keys, cases in zip(nodes, site_keys, sites.values(), strict=True):
            ledger = stack.enter_context(closing(Ledger.create(None)))
            participants = _participants(cases, keys)
            ledger.reserve(terms, budget, participants, ANYTHING_GOES)
            noise = Keystream(hashlib.sha256(f"{seed} {node}".encode()).digest())
            gate = Gate(terms, budget, participants, ledger=ledger, keys=keys, noise=noise)
            apps[node] = client_app(gate.answer, keys, coordinator.public_signing)
        return InProcessGrid(apps).serve(
            lambda grid: conduct(GridFederation(terms, Broadcaster(grid, coordinator, nodes), seed, start))
        )


def _participants(cases: SiteCases, keys: Keys) -> list[Participant]:
    """Each ID is a patient as it is spelt, which is how a researcher's data has them."""
    pseudonyms = Pseudonyms(keys)
    return [
        replace(pseudonyms.participant(case, part), key=pseudonyms.key(case.id))
        for part, some in cases.items()
        for case in some
    ]
