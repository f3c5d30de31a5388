"""The part of a study's state that is in plain files, each written whole.

The server and `study stop` need nothing else, so no lock that a suspended process holds can keep them waiting.
"""

from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from rtfed.errors import Refusal
from rtfed.files import private_folder, safe_name, write_whole
from rtfed.report.folder import MODEL_FILE
from rtfed.schema.documents import Document
from rtfed.schema.stored import read_stored, write_stored
from rtfed.schema.study import Digest
from rtfed.wire.messages import Hex, Member, Packet, Terms, open_packet

Ending = Literal["delivery", "finished", "stopping", "stopped"]

REPLY_MARGIN_BYTES = 128 << 10
"""What a message may hold beside the numbers of a release."""


class Manifest(Document):
    format: Literal[1] = 1
    terms: Terms
    reply_bytes: int
    """Of the largest reply that the plan asks for."""


class SiteRecord(Document):
    """What the server has heard from one site about one study. Nobody else writes it."""

    format: Literal[1] = 1
    standing: Literal["not reached", "pending", "approved", "rejected", "closed"] = "not reached"
    round: int = 0
    receipt: Hex = ""
    """Of that round, the latest that the site has answered."""
    request: Digest | None = None
    """The digest of that round's request, while the reply is kept."""
    delivery: Literal["due", "done", "declined"] = "due"
    note: str = ""
    """Why it has not taken the model."""
    knows_of_stop: bool = False

    @property
    def has_left(self) -> bool:
        return self.standing in ("rejected", "closed")


class StudyFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.id = path.name
        self.manifest_file = path / "study.json"
        self.lock_file = path / "run.lock"
        self.start_file = path / "start.rtfed"
        self.text_file = path / "study.toml"
        """The study file with its comments, if it was built in the console. What runs is the manifest's."""
        self.trained = path / "trained"
        """Appears whole, with the model, when the training is complete."""
        self.made = path / "made"
        """Appears whole, with the model as the sites get it, when the scoring is complete or given up."""
        self.salvage_due = path / "salvage-due"
        """Marks a study that has ended with no model, but may have all the totals for one. The server finds out."""
        self._stopping, self._stopped = path / "stopping", path / "stopped"
        self._reason = path / "reason.txt"

    @cached_property
    def manifest(self) -> Manifest:
        return read_stored(Manifest, self.manifest_file)

    @property
    def terms(self) -> Terms:
        return self.manifest.terms

    @cached_property
    def sites(self) -> list[str]:
        return [member.name for member in self.terms.roster]

    def includes(self, site: str) -> bool:
        """By name, so that a site which has had to replace its keys still gets its receipts and its model."""
        return site.lower() in map(str.lower, self.sites)

    @property
    def ending(self) -> Ending | None:
        """None while the study goes on. It is "stopping" until it is known whether its training was complete."""
        if all(self.record(site).delivery != "due" for site in self.sites):
            return "finished"
        if self._stopped.exists():
            return "finished" if self.is_made else "stopped"
        if self.is_made:
            return "delivery"
        return "stopping" if self._stopping.exists() else None

    @property
    def is_made(self) -> bool:
        return self.made.exists()

    def model(self) -> bytes:
        """Of a study that is made. An evaluation has none."""
        return b"" if self.terms.study.evaluate_only else (self.made / MODEL_FILE).read_bytes()

    def keep_start(self, model: Path) -> None:
        write_whole(self.start_file, model.read_bytes(), mode=0o600)

    def ask_to_stop(self) -> None:
        write_whole(self._stopping, b"")

    @property
    def reason(self) -> str:
        """Why it stopped by itself, if it did."""
        return self._reason.read_text(encoding="utf-8") if self._reason.exists() else ""

    def keep_reason(self, reason: str) -> None:
        write_whole(self._reason, reason.encode())

    def ask_to_salvage(self) -> None:
        write_whole(self.salvage_due, b"")

    @property
    def is_without_model(self) -> bool:
        """Whether it is stopped, and known to have none."""
        return not self.salvage_due.exists() and self.ending == "stopped"

    def end(self) -> None:
        """Nobody waits for the study any more. A model that it has is still delivered."""
        write_whole(self._stopped, b"")

    def record(self, site: str) -> SiteRecord:
        file = self._of(site, "json")
        return read_stored(SiteRecord, file) if file.exists() else SiteRecord()

    def undelivered(self) -> dict[str, str]:
        """The sites to which a model is still due, each with its reason if it has given one."""
        return {site: record.note for site in self.sites if (record := self.record(site)).delivery == "due"}

    def note(self, site: str, **changes: Any) -> None:
        before = self.record(site)
        if (after := before.model_copy(update=changes)) != before:
            private_folder(self.path / "sites")
            write_stored(self._of(site, "json"), after)

    def keep_reply(self, site: str, wire: bytes) -> None:
        write_whole(self._of(site, "reply"), wire, mode=0o600)

    def forget_reply(self, site: str) -> None:
        self._of(site, "reply").unlink(missing_ok=True)

    def kept_reply(self, site: Member, request: str) -> tuple[bytes, Packet[Any]] | None:
        """The site's reply to the request with this digest, as it came and opened, if it has sent one."""
        file = self._of(site.name, "reply")
        if self.record(site.name).request != request or not file.exists():
            return None
        try:
            reply = open_packet(wire := file.read_bytes(), site.signing)
        except Refusal:
            return None
        return (wire, reply) if reply.header.request == request else None

    def _of(self, site: str, suffix: str) -> Path:
        return self.path / "sites" / f"{safe_name(site.lower())}.{suffix}"
