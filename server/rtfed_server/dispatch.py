"""What the server does for the studies by itself, whether or not `rtfed study run` is alive.

It keeps each reply and its receipt, asks idle sites where they stand, tells them of a stop, and delivers models.
"""

import math
import secrets
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

from rtfed.errors import Refusal
from rtfed.events import say
from rtfed.listing import SHORT_ID
from rtfed.terminal import printable
from rtfed.wire.messages import (
    Declined,
    Hello,
    Notice,
    Offer,
    Packet,
    Received,
    Reply,
    Standing,
    Welcome,
    open_packet,
    receipt_in,
)
from rtfed_server.home import ServerHome
from rtfed_server.journal import study_folder, study_ids
from rtfed_server.link.superlink import SuperLink
from rtfed_server.roster import Site
from rtfed_server.study_folder import REPLY_MARGIN_BYTES, StudyFolder

Errand = Literal["offer", "stop", "finish"]

_AGAIN_SECONDS = 4.0


class Dispatcher:
    def __init__(self, home: ServerHome, link: SuperLink) -> None:
        self._home, self._link = home, link
        self._folders: dict[str, StudyFolder] = {}
        self._delivered: set[tuple[str, str]] = set()
        """Studies and sites, of which there is nothing more to do or to read."""
        self._not_before: dict[str, dict[str, float]] = {}
        """By a site's signing key and the topic of an errand."""

    def welcome(self, site: Site, hello: Packet[Hello]) -> Welcome:
        self._not_before.pop(site.member.signing, None)
        studies = self._studies(site)
        for study in studies:
            if study.id in hello.header.lacking and study.is_made and not study.terms.study.evaluate_only:
                study.note(site.member.name, delivery="due")
                self._delivered.discard((study.id, site.member.name))
        receipts = (study.record(site.member.name).receipt for study in studies)
        stopped = (study.id for study in studies if study.is_without_model)
        return Welcome(request=hello.digest, receipts=tuple(filter(None, receipts)), stopped=tuple(stopped))

    def largest_reply(self, site: Site) -> int:
        """A reply may come long after its request, when the link has forgotten it. Its receipt must still be kept."""
        return max((study.manifest.reply_bytes for study in self._undelivered(site)), default=0)

    def post(self, topic: str, wire: bytes, to: Mapping[str, Site], reply_bytes: int) -> None:
        """For `rtfed study run`. A site whose reply to this packet is kept is not asked again."""
        digest = ""
        with suppress(Refusal):
            digest = open_packet(wire, self._home.coordinator.key).digest
        self._link.post(topic, wire, to, reply_bytes, digest)
        if study := self._all().get(topic):
            for site in to.values():
                if kept := study.kept_reply(site.member, digest):
                    self._link.answer(topic, site, kept[0])

    def attend(self, site: Site) -> None:
        """Called before a site is handed anything, and again and again while it waits for work."""
        for study in self._undelivered(site):
            record, ending = study.record(site.member.name), study.ending
            if ending:
                self._link.withdraw(study.id, site)
                self._link.withdraw(_topic(study, "offer"), site)
            if record.delivery == "done":
                self._delivered.add((study.id, site.member.name))
                study.forget_reply(site.member.name)
            elif study.is_made:
                self._link.withdraw(_topic(study, "stop"), site)
                self._send(study, site, "finish")
            elif study.salvage_due.exists():
                continue
            elif not record.knows_of_stop and study.is_without_model:
                self._send(study, site, "stop")
            elif not ending and record.standing in ("pending", "approved") and not self._link.has_work(site):
                self._send(study, site, "offer")

    def hear(self, site: Site, wire: bytes) -> None:
        """Called with all that a site pushes, before it is acknowledged and before anyone can collect it."""
        try:
            answer = open_packet(wire, site.member.signing).header
        except Refusal:
            return
        if isinstance(answer, Reply):
            self._keep(site, answer, wire)
        for topic, digest in self._link.awaited(site).items():
            if digest != getattr(answer, "request", None):
                continue
            study_id, _, errand = topic.partition(" ")
            if study := self._folders.get(study_id):
                self._put_off(site, _topic(study, "offer"))
                self._note(study, site, errand, answer)
            if study and errand:
                self._link.withdraw(topic, site)
            else:
                self._link.answer(topic, site, wire)

    def _keep(self, site: Site, reply: Reply, wire: bytes) -> None:
        name, receipt = site.member.name, receipt_in(reply.receipt)
        study = self._all().get(receipt.study) if receipt else None
        if receipt and study and study.includes(name) and receipt.round >= study.record(name).round:
            study.note(name, round=receipt.round, receipt=reply.receipt, request=reply.request)
            study.keep_reply(name, wire)
            is_late = study.ending in ("stopping", "stopped")
            if is_late and all(study.record(other).request == reply.request for other in study.sites):
                study.ask_to_salvage()  # Every site has paid for this round, and it may be the training's last.

    def _note(self, study: StudyFolder, site: Site, errand: str, answer: Any) -> None:
        name = site.member.name
        if isinstance(answer, Standing):
            study.note(name, standing=answer.state)
        elif errand == "stop" and isinstance(answer, Received):
            study.note(name, knows_of_stop=True)
        elif errand == "finish" and isinstance(answer, Received):
            study.note(name, delivery="done", note="")
            say(f"{name} has the results of study {study.id[:SHORT_ID]}.")
        elif errand == "finish" and isinstance(answer, Declined):
            study.note(name, delivery="due" if answer.for_now else "declined", note=printable(answer.reason))
        if errand and isinstance(answer, Declined):
            # What it has declined for good, it is offered again when it next connects.
            self._put_off(site, f"{study.id} {errand}", _AGAIN_SECONDS if answer.for_now else math.inf)

    def _send(self, study: StudyFolder, site: Site, errand: Errand) -> None:
        topic = _topic(study, errand)
        not_before = self._not_before.get(site.member.signing, {}).get(topic, 0)
        if topic in self._link.awaited(site) or time.monotonic() < not_before:
            return
        self._put_off(site, topic)
        packet: Packet[Any]
        if errand == "offer":
            packet = Packet(Offer(terms=study.terms))
        elif errand == "finish":
            packet = Packet(Notice(kind=errand, study=study.id, terms=study.terms), study.model())
        else:
            packet = Packet(Notice(kind=errand, study=study.id))
        to = {secrets.token_hex(32): site}
        self._link.post(topic, packet.signed(self._home.keys), to, REPLY_MARGIN_BYTES, packet.digest)

    def _put_off(self, site: Site, topic: str, seconds: float = _AGAIN_SECONDS) -> None:
        self._not_before.setdefault(site.member.signing, {})[topic] = time.monotonic() + seconds

    def _all(self) -> dict[str, StudyFolder]:
        studies = self._home.studies_folder
        self._folders = {
            study: self._folders.get(study) or study_folder(studies, study) for study in study_ids(studies)
        }
        return self._folders

    def _studies(self, site: Site) -> list[StudyFolder]:
        return [study for study in self._all().values() if study.includes(site.member.name)]

    def _undelivered(self, site: Site) -> list[StudyFolder]:
        return [study for study in self._studies(site) if (study.id, site.member.name) not in self._delivered]


def _topic(study: StudyFolder, errand: Errand) -> str:
    """That of `rtfed study run` is the study's ID alone."""
    return f"{study.id} {errand}"
