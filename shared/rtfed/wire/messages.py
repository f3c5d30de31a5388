"""What the coordinator and the sites say to each other, and its signed form on the wire."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Generic, Literal, Self, TypeVar

from pydantic import Field, StringConstraints, TypeAdapter, ValidationError, model_validator

from rtfed.errors import Refusal
from rtfed.schema.documents import Document
from rtfed.schema.study import MAX_SITES, Digest, Name, Prose, Study
from rtfed.wire.keys import Keys, fingerprint, verify

MAX_HEADER_BYTES = 4 << 20
MAX_PACKET_BYTES = (512 << 20) + 2 * MAX_HEADER_BYTES
"""Room for the largest release that a plan may hold."""
FEWEST_WITHOUT_NOISE = 3
MOST_LACKING = 100
_SIGNATURE_BYTES = 64

Hex = Annotated[str, StringConstraints(pattern=r"^(?:[0-9a-f]{2})*$", max_length=1 << 16)]


def digest_of(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


class Member(Document):
    """A site in a roster, with its public keys."""

    name: Name
    signing: Digest
    exchange: Digest

    @property
    def digest(self) -> str:
        """What a peer pins. It covers the exchange key, on which the masks rest."""
        return digest_of({"site": (self.name, self.signing, self.exchange)})[:40]

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.digest)


class Terms(Document):
    """All that a site approves. Any change gives another `id`, and so another study."""

    study: Study
    roster: tuple[Member, ...] = Field(min_length=1, max_length=MAX_SITES)
    nonce: Digest
    """Tells two runs of one study file apart."""

    @model_validator(mode="after")
    def _roster_fits(self) -> Self:
        for key in ("name", "signing", "exchange"):
            if len({getattr(member, key) for member in self.roster}) < len(self.roster):
                raise ValueError("a site or a key is in the roster twice")
        if self.study.honest_majority:
            raise ValueError("an offer states how many sites must be honest")
        if self.study.honest_sites > len(self.roster):
            raise ValueError(f"honest_sites is {self.study.honest_sites}, but there are {len(self.roster)} sites")
        return self

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(self.model_dump_json(exclude_defaults=True).encode()).hexdigest()

    @property
    def too_few_sites(self) -> str:
        """Why no real site takes part, if so. Of two sites, each could take its own sum from the exact total."""
        enough = self.study.private or len(self.roster) >= FEWEST_WITHOUT_NOISE
        return "" if enough else f'privacy = "none" needs at least {FEWEST_WITHOUT_NOISE} sites.'

    @property
    def roster_fingerprint(self) -> str:
        return digest_of(sorted((member.name, member.signing, member.exchange) for member in self.roster))[:40]


class Request(Document):
    """Asks for one release. The payload is its parameters, as little-endian float64."""

    kind: Literal["request"] = "request"
    study: Digest
    round: int = Field(ge=1)
    release: Prose


class Reply(Document):
    """The payload is the noisy, masked sum, as little-endian 64-bit integers."""

    kind: Literal["reply"] = "reply"
    request: Digest
    noise_sd: float = Field(ge=0)
    receipt: Hex = ""
    """A signed `Receipt`, for the coordinator to keep."""


class Receipt(Document):
    """A site's note to itself, by which it can tell that its ledger is an old copy. It says nothing of patients."""

    kind: Literal["receipt"] = "receipt"
    study: Digest
    round: int
    cohort: Name
    id_headers: tuple[str, ...] | None = None
    """Only in receipts that rtfed 0.1 signed, which coordinators still hold."""
    cost: float | None
    """Of the whole plan to one patient; None without noise."""


class Declined(Document):
    kind: Literal["declined"] = "declined"
    request: Digest
    reason: Prose
    for_now: bool = False
    """The fault is one that the site's admin can mend, so the coordinator asks again."""


class Offer(Document):
    """Proposes a study, and asks where it stands."""

    kind: Literal["offer"] = "offer"
    terms: Terms


class Standing(Document):
    kind: Literal["standing"] = "standing"
    request: Digest
    state: Literal["pending", "approved", "rejected", "closed"]
    note: Prose = ""


class Notice(Document):
    """The payload of "start" is the model file that the study names, and that of "finish" the one it has made."""

    kind: Literal["start", "finish", "stop"]
    study: Digest
    terms: Terms | None = None
    """With "finish", for a site whose backup is older than the offer."""


class Received(Document):
    kind: Literal["received"] = "received"
    request: Digest


class Enrolment(Document):
    """A new site's public keys, signed with the key of its invitation."""

    kind: Literal["enrolment"] = "enrolment"
    member: Member
    node_key: Hex
    """By which Flower knows the site: P-384, as PEM."""


class Hello(Document):
    """Opens each connection of a site."""

    kind: Literal["hello"] = "hello"
    nonce: Digest
    lacking: tuple[Digest, ...] = Field((), max_length=MOST_LACKING)
    """The latest studies that the site has paid for and holds no model of."""


class Welcome(Document):
    kind: Literal["welcome"] = "welcome"
    request: Digest
    receipts: tuple[Hex, ...]
    """The site's latest of each study."""
    stopped: tuple[Digest, ...]
    """Its studies that the coordinator has stopped before they had a model."""


Header = Request | Reply | Receipt | Declined | Offer | Standing | Notice | Received | Enrolment | Hello | Welcome
_HEADERS: TypeAdapter[Header] = TypeAdapter(Annotated[Header, Field(discriminator="kind")])
H = TypeVar("H", bound=Document, covariant=True)


@dataclass(frozen=True)
class Packet(Generic[H]):
    header: H
    payload: bytes = b""

    @cached_property
    def digest(self) -> str:
        return _digest(self.header.model_dump_json().encode(), self._payload_hash)

    @cached_property
    def _payload_hash(self) -> bytes:
        return hashlib.sha256(self.payload).digest()

    def signed(self, keys: Keys) -> bytes:
        """The signature, the header's length, the header as JSON, and the payload."""
        header = self.header.model_dump_json().encode()
        signature = keys.signing.sign(self.digest.encode())
        return b"".join((signature, len(header).to_bytes(4, "little"), header, self.payload))


def open_packet(wire: bytes, sender_key: str) -> Packet[Any]:
    """Checks the signature before it parses anything."""
    header, payload = _split(wire)
    payload_hash = hashlib.sha256(payload).digest()
    verify(sender_key, wire[:_SIGNATURE_BYTES], _digest(header, payload_hash).encode())
    packet = Packet(_parsed(header), payload)
    vars(packet)["_payload_hash"] = payload_hash  # Hashing a large payload again would double the cost of opening it.
    return packet


def receipt_in(text: str) -> Receipt | None:
    """Unchecked: it is signed with a key that only its site knows, and its reply's signature covers it."""
    try:
        receipt = _parsed(_split(bytes.fromhex(text))[0])
    except Refusal:
        return None
    return receipt if isinstance(receipt, Receipt) else None


def _split(wire: bytes) -> tuple[bytes, bytes]:
    start = _SIGNATURE_BYTES + 4
    length = int.from_bytes(wire[_SIGNATURE_BYTES:start], "little")
    if length > MAX_HEADER_BYTES:
        raise Refusal("The message is not an rtfed message.")
    return wire[start : start + length], wire[start + length :]


def _parsed(header: bytes) -> Header:
    try:
        return _HEADERS.validate_json(header)
    except ValidationError:
        raise Refusal("The message is not valid. Do both parties run the same version of rtfed?") from None


def _digest(header: bytes, payload_hash: bytes) -> str:
    return hashlib.sha256(b"rtfed packet 1" + payload_hash + header).hexdigest()
