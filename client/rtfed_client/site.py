"""What a running site does with each packet that its coordinator has signed."""

import contextlib
import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from rtfed.errors import InputError, Refusal, RtfedError
from rtfed.events import say
from rtfed.files import write_whole
from rtfed.listing import SHORT_ID
from rtfed.locks import Busy
from rtfed.schema.stored import read_stored, write_stored
from rtfed.studies.model_file import model_from_bytes
from rtfed.studies.registry import load_task, settings_of
from rtfed.wire.messages import Declined, Notice, Offer, Packet, Receipt, Received, Request, Standing, Terms, Welcome
from rtfed_client import backups
from rtfed_client.approval import draw_up_timetable
from rtfed_client.cohorts import added_cohorts
from rtfed_client.gate import Gate, Hold
from rtfed_client.holding import Pacer, held
from rtfed_client.home import SiteHome
from rtfed_client.offers import Offered, find_offered, offer_files, roster_fault, without_model
from rtfed_client.policy import Policy
from rtfed_client.snapshot import read_snapshot
from rtfed_client.timetable import Timetable
from rtfed_client.trial import warm_up

OFFERS_A_DAY = 50
MAX_TERMS_BYTES = 1 << 20
FAULT = "The site has a fault, which its admin can see."
"""All that the coordinator learns of an error, since an error's text could depend on patients."""
_LOADING = "\0"
"""Stands beside the releases' names for reading a study's patients."""


@dataclass(frozen=True)
class _Loaded:
    offered: Offered
    gate: Gate
    receipt: Receipt
    """Before the first round."""


class Site:
    def __init__(self, home: SiteHome) -> None:
        self._home = home
        self._loaded: dict[str, _Loaded] = {}
        self._pacers: dict[str, Pacer] = {}
        self._receipts: dict[str, Receipt] = {}
        """The latest of each study that this process has answered."""
        self._excluded: set[str] = set()
        self._last_fault = ""

    def greet(self, hello: Callable[[tuple[str, ...]], Welcome]) -> None:
        """Opens a connection, and asks for the models that a restore has cost this site."""
        lacking = without_model(self._home)
        self.welcomed(hello(lacking))
        if (now_lacking := without_model(self._home)) != lacking:  # The receipts named studies that the backup lacks.
            self.welcomed(hello(now_lacking))

    def welcomed(self, welcome: Welcome) -> None:
        receipts = backups.own_receipts(self._home, welcome.receipts)
        backups.catch_up(self._home, [*receipts, *self._receipts.values()])
        if len(receipts) < len(welcome.receipts):
            self._report(
                "This site's name has been in studies from another home. What they cost is not in this ledger."
            )
        for study in welcome.stopped:
            if offered := find_offered(self._home, study):
                try:
                    offered.end("stopped")
                except (RtfedError, OSError) as error:  # The coordinator says so again at the next connection.
                    self._report(str(error))

    def tend(self) -> None:
        """Called between messages, and every few seconds while there are none."""
        self._home.check_current()
        with contextlib.suppress(Busy):
            self._let_go()

    def _let_go(self) -> None:
        """Drops from memory the patients of the studies that have ended, and after an exclusion those of all."""
        before, self._excluded = self._excluded, self._home.ledger.excluded()
        keeps = before == self._excluded
        self._loaded = {
            study: loaded for study, loaded in self._loaded.items() if keeps and loaded.offered.state == "approved"
        }

    def handle(self, packet: Packet[Any]) -> Packet[Any]:
        """All that looks at patients is held to its time, whether it ends in a sum or in a fault."""
        began, step = time.monotonic(), Policy().reply_step_seconds
        try:
            step = self._home.policy.reply_step_seconds
            answer = self._answer(packet, step)
            if isinstance(packet.header, Request):
                self._last_fault = ""
        except Refusal as refusal:
            answer = Packet(Declined(request=packet.digest, reason=str(refusal)))
            self._report(f"Refused a request. {refusal}")
        except Exception as error:
            answer = Packet(Declined(request=packet.digest, reason=FAULT, for_now=True))
            if self._report(f"Nothing was sent. {error if isinstance(error, RtfedError | OSError) else repr(error)}"):
                with contextlib.suppress(RtfedError):
                    study = getattr(packet.header, "study", "")
                    self._home.ledger.note(study, "fault", f"{type(error).__name__}; nothing was sent")
        time.sleep(max(began + step - time.monotonic(), 0))
        return answer

    def rejected(self, refusal: Refusal) -> None:
        """For a message that the coordinator has not signed."""
        self._report(f"Ignored a message. {refusal}")
        with contextlib.suppress(RtfedError):
            self._home.ledger.note("", "refused", str(refusal))
        time.sleep(Policy().reply_step_seconds)

    def _report(self, fault: str) -> bool:
        """Whether it is news."""
        is_news, self._last_fault = fault != self._last_fault, fault
        if is_news:
            with contextlib.suppress(OSError):  # The disk that is full may be the log's too.
                say(fault)
        return is_news

    def _answer(self, packet: Packet[Any], step: float) -> Packet[Any]:
        backups.stop_if_behind(self._home, self._receipts.values())
        header = packet.header
        try:
            if isinstance(header, Offer):
                return Packet(self._standing(header.terms, packet.digest))
            if isinstance(header, Notice):
                with held(step):
                    self._take_notice(header, packet.payload)
                    self._let_go()
                return Packet(Received(request=packet.digest))
            if not isinstance(header, Request):
                raise Refusal("A site does not take this kind of message.")
            self._let_go()
            loaded = self._load(header.study, step)
        except Refusal as refusal:
            self._home.ledger.note(getattr(header, "study", ""), "refused", f"{header.kind}: {refusal}")
            raise
        reply = loaded.gate.answer(packet, self._hold(loaded.offered, step))
        receipt = self._receipts[header.study] = loaded.receipt.model_copy(update={"round": header.round})
        signed = Packet(receipt).signed(self._home.lasting_keys).hex()
        return Packet(reply.header.model_copy(update={"receipt": signed}), reply.payload)

    def _standing(self, terms: Terms, digest: str) -> Standing:
        """Only stores the offer. None of the task's code runs until the admin looks at it."""
        offered = find_offered(self._home, terms.id)
        if offered is None:
            if fault := roster_fault(self._home, terms):
                raise Refusal(fault)
            recent = sum(file.stat().st_mtime > time.time() - 86_400 for file in offer_files(self._home))
            if recent >= OFFERS_A_DAY or len(terms.model_dump_json()) > MAX_TERMS_BYTES:
                raise Refusal(f"A site takes {OFFERS_A_DAY} offers a day, of up to {MAX_TERMS_BYTES >> 20} MB each.")
            offered = Offered.enter(self._home, terms)
            say(f"A study awaits your decision: rtfed client review {terms.id[:SHORT_ID]}")
        state = offered.state
        if state != "pending":
            return Standing(request=digest, state=state if state in ("approved", "rejected") else "closed")
        cohort = terms.study.cohort_name
        missing = "" if cohort in added_cohorts(self._home.folder) else f'It has no cohort "{cohort}" yet.'
        return Standing(request=digest, state=state, note=offered.obstacle() or missing)

    def _open(self, study: str) -> Offered:
        offered = self._loaded[study].offered if study in self._loaded else find_offered(self._home, study)
        if offered is None or offered.state != "approved":
            raise Refusal("This study is not approved here, or has ended.")
        return offered

    def _load(self, study: str, step: float) -> _Loaded:
        """The policy and the pinned rosters are read again for every request."""
        home, offered = self._home, self._open(study)
        if obstacle := offered.obstacle():
            raise Refusal(obstacle)
        if study not in self._loaded:
            hold, terms, budget = self._hold(offered, step), offered.terms, offered.budget()
            features_type = load_task(terms.study.task).features_type
            with hold(_LOADING):
                participants = read_snapshot(offered.features_file, features_type)
                gate = Gate(terms, budget, participants, ledger=home.ledger, keys=home.membership.keys)
            self._loaded[study] = _Loaded(offered, gate, backups.receipt_for(home, terms, budget))
            say(f"Study {study[:SHORT_ID]} is running.")
        return self._loaded[study]

    def _hold(self, offered: Offered, step: float) -> Hold:
        study = offered.terms.id
        if not step:
            return contextlib.nullcontext
        if study not in self._pacers:
            if not offered.timetable_file.exists():  # A home of format 1 has none for the studies that were open.
                write_stored(offered.timetable_file, draw_up_timetable(self._home, offered))
            timetable = read_stored(Timetable, offered.timetable_file)
            warm_up(offered.terms.study)
            seconds = timetable.reply_seconds | {_LOADING: timetable.load_seconds}
            self._pacers[study] = Pacer(seconds, partial(self._missed, study))
        return partial(self._pacers[study].hold, step=step)

    def _missed(self, study: str, work: str) -> None:
        what = "reading the patients" if work == _LOADING else f'the release "{work}"'
        self._home.ledger.note(study, "late", what)
        self._report(
            f"Study {study[:SHORT_ID]}: {what} missed its time, which the coordinator can see. Later ones get twice as"
            " long. For new studies, raise reply_margin in the policy."
        )

    def _take_notice(self, notice: Notice, model: bytes) -> None:
        known = find_offered(self._home, notice.study)
        if notice.kind == "stop":
            if known and known.state in ("pending", "approved"):
                known.end("stopped")
                say(f"Study {notice.study[:SHORT_ID]} was stopped by the coordinator.")
        elif notice.kind == "start":
            offered = self._open(notice.study)
            if hashlib.sha256(model).hexdigest() != offered.terms.study.start_from:
                raise Refusal("This is not the model that the study names.")
            write_whole(offered.start_file, model, mode=0o600)
            self._home.ledger.note(notice.study, "received", "the model to start from")
        elif self._home.ledger.study(notice.study):  # Whoever has paid gets the model, even after leaving.
            self._take_model(known or self._enter_again(notice), model)

    def _enter_again(self, notice: Notice) -> Offered:
        if notice.terms is None or notice.terms.id != notice.study:
            raise Refusal("These are not the terms of this study.")
        return Offered.enter(self._home, notice.terms)

    def _take_model(self, offered: Offered, model: bytes) -> None:
        terms = offered.terms
        if not terms.study.evaluate_only and not offered.model_file.exists():
            _check_made_by(terms, model)
            write_whole(offered.model_file, model, mode=0o600)
        offered.end("finished")
        say(f"Study {terms.id[:SHORT_ID]} has finished: rtfed client results {terms.id[:SHORT_ID]}")


def _check_made_by(terms: Terms, model: bytes) -> None:
    try:
        card = model_from_bytes(model, "The model").card
    except InputError:
        raise Refusal("This is not a model file.") from None
    settings = settings_of(terms.study).model_dump(mode="json")
    if (card.task, card.study, card.settings) != (terms.study.task, terms.study, settings):
        raise Refusal("This model is not of this study.")
