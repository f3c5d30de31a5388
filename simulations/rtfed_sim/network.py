"""`simulate --runtime network`: the study runs between a real server and real clients, with throwaway homes."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from rtfed.errors import InputError, RtfedError
from rtfed.federation.protocol import Federation
from rtfed.schema.study import Study
from rtfed.wire.messages import FEWEST_WITHOUT_NOISE, Packet, Request, Terms
from rtfed_client.approval import approve
from rtfed_client.home import SiteHome
from rtfed_client.offers import Offered
from rtfed_server.broadcast import Broadcaster
from rtfed_server.federation import GridFederation
from rtfed_server.journal import Journal
from rtfed_server.opening import open_study
from rtfed_server.rounds import Rounds, Sums
from rtfed_server.running import approved_rounds, with_broadcaster
from rtfed_sim.consortium import ANYTHING_GOES, SiteCases
from rtfed_sim.network_parties import Parties

T = TypeVar("T")

UNHURRIED = ANYTHING_GOES.model_copy(update={"reply_step_seconds": 0.0})


def run_on_network(
    study: Study, sites: Mapping[str, SiteCases], conduct: Callable[[Federation], T], seed: int, start: Any = None
) -> T:
    """As `run_consortium`, but each site draws its own noise, so the seed does not fix it."""
    if not study.private and len(sites) < FEWEST_WITHOUT_NOISE:
        raise InputError(f"On a network, the arm without noise needs {FEWEST_WITHOUT_NOISE} sites. See --arms.")
    names = {f"site-{number}": name for number, name in enumerate(sites, 1)}
    with TemporaryDirectory(prefix="rtfed-") as folder, Parties(Path(folder)) as parties:
        parties.enrol(list(names), UNHURRIED)
        opened = open_study(parties.server, study.model_copy(update={"sites": ()}), parties.folder / "out")
        with closing(opened) as journal, _ended_by_failure(parties, journal):
            for name, cases in zip(names, sites.values(), strict=True):
                approve_as_dealt(parties.sites[name], journal.terms, cases)
                parties.start(name)

            def through(broadcaster: Broadcaster) -> T:
                rounds = _Renamed(approved_rounds(journal, broadcaster, None), names)
                return conduct(GridFederation(journal.terms, rounds, seed, start))

            return with_broadcaster(parties.server, journal, through)


def approve_as_dealt(home: SiteHome, terms: Terms, cases: SiteCases) -> None:
    """Stands in for the site's admin, and keeps the simulation's own split."""
    home.save_trusted(home.trusted | {terms.roster_fingerprint})
    patients = {case.id: home.pseudonyms.participant(case, part) for part, some in cases.items() for case in some}
    approve(home, Offered.enter(home, terms), patients)


@dataclass(frozen=True)
class _Renamed:
    """A centre's own name may be any text, which a roster does not take."""

    rounds: Rounds
    names: Mapping[str, str]

    def sums(self, packet: Packet[Request], size: int, *, by_site: bool) -> Sums:
        sums = self.rounds.sums(packet, size, by_site=by_site)
        return {centre: sums[name] for name, centre in self.names.items()} if by_site else sums


@contextmanager
def _ended_by_failure(parties: Parties, journal: Journal) -> Iterator[None]:
    """A real study waits for a site that is down. Here nobody would bring it back."""
    done = threading.Event()

    def watch() -> None:
        while not done.wait(1):
            if parties.failure():
                journal.files.end()
                return

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except RtfedError as error:
        raise parties.failure() or error from None
    finally:
        done.set()
