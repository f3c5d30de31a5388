"""A site's state: its keys, its coordinator, its policy and its ledger."""

import secrets
from contextlib import AbstractContextManager
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from rtfed.errors import InputError, RtfedError
from rtfed.files import drafted, private_folder, write_whole
from rtfed.locks import only_process
from rtfed.schema.documents import Document, read_toml, validated
from rtfed.schema.stored import read_stored, write_stored
from rtfed.schema.study import Digest, Name
from rtfed.wire.invitation import Coordinator, Invitation
from rtfed.wire.keys import Keys
from rtfed.wire.messages import Member
from rtfed_client.ledger import Ledger
from rtfed_client.patients import Pseudonyms
from rtfed_client.policy import Policy


class Route(Document):
    """How the site gets out of its network."""

    format: Literal[1] = 1
    proxy: str | None = Field(None, repr=False)
    """None follows the system's setting, and "" goes direct."""
    authorities: str = ""
    """Of a proxy that inspects TLS, as PEM."""


class Membership(Document):
    name: Name
    coordinator: Coordinator
    secret: Digest = Field(repr=False)
    invitation: Digest

    @property
    def keys(self) -> Keys:
        return Keys(bytes.fromhex(self.secret))

    @property
    def member(self) -> Member:
        return Member(name=self.name, signing=self.keys.public_signing, exchange=self.keys.public_exchange)


class _Identity(Document):
    format: Literal[1] = 1
    lasting_secret: Digest = Field(repr=False)
    """Keys the ledger, the split and the receipts. It outlasts a revocation, and so does each patient's budget."""
    joined: Membership | None = None
    joining: Membership | None = None


class _Trusted(Document):
    format: Literal[1] = 1
    rosters: tuple[str, ...] = ()
    """The fingerprints of rosters, and of single sites."""


class SiteHome:
    def __init__(self, folder: Path, *, only_to_look: bool = False) -> None:
        self.folder, self._only_to_look = folder, only_to_look
        self.policy_file = folder / "policy.toml"
        self.ledger_file = folder / "ledger.sqlite"
        self.lock_file = folder / "client.lock"
        self.studies_folder = folder / "studies"
        self.advice_folder = folder / "advice"
        self.old_copy_file = folder / "old-copy.json"
        self.restored_file = folder / "restored.json"
        self._identity_file = folder / "site.json"
        self._route_file = folder / "route.json"
        self._trusted_file = folder / "trusted.json"

    @classmethod
    def open(cls, folder: Path) -> Self:
        home = cls(folder)
        if not home.has_joined:
            raise InputError(f"{folder} is not a site's home. Make one with: rtfed client join FILE")
        return home

    def close(self) -> None:
        if "ledger" in vars(self):
            self.ledger.close()

    @property
    def _identity(self) -> _Identity:
        return read_stored(_Identity, self._identity_file)

    @property
    def has_joined(self) -> bool:
        return self._identity_file.exists() and self._identity.joined is not None

    @cached_property
    def membership(self) -> Membership:
        joined = self._identity.joined
        assert joined is not None
        return joined

    @cached_property
    def lasting_keys(self) -> Keys:
        return Keys(bytes.fromhex(self._identity.lasting_secret))

    @cached_property
    def pseudonyms(self) -> Pseudonyms:
        return Pseudonyms(self.lasting_keys)

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger.open(self.ledger_file, only_to_look=self._only_to_look)

    @property
    def policy(self) -> Policy:
        return validated(Policy, read_toml(self.policy_file), str(self.policy_file))

    @property
    def route(self) -> Route:
        return read_stored(Route, self._route_file) if self._route_file.exists() else Route()

    def save_route(self, route: Route) -> None:
        write_stored(self._route_file, route)

    @property
    def trusted(self) -> frozenset[str]:
        return frozenset(read_stored(_Trusted, self._trusted_file).rosters if self._trusted_file.exists() else ())

    def save_trusted(self, rosters: frozenset[str]) -> None:
        write_stored(self._trusted_file, _Trusted(rosters=tuple(sorted(rosters))))

    def note(self, event: str, detail: str) -> None:
        """Logs what belongs to no study. A home that has not joined has no log."""
        if self.has_joined:
            self.ledger.note("", event, detail)

    def as_only_client(self) -> AbstractContextManager[None]:
        running = f"`rtfed client` is running on {self.folder} already. Stop it first."
        return only_process(self.lock_file, running, patience_seconds=1)

    def check_current(self) -> None:
        if self.old_copy_file.exists():
            raise RtfedError(
                f"{self.folder} is an old copy: this site has answered requests that its ledger does not hold, so it"
                " cannot know its patients' budgets. Put the current copy back, or run: rtfed client restored"
            )

    def begin_joining(self, invitation: Invitation) -> Membership:
        """The keys are saved before they are sent, so that a second try with this invitation sends the same."""
        if self._identity_file.exists():
            identity = self._identity
        elif self.ledger_file.exists():
            raise RtfedError(f"{self._identity_file} is missing, and the ledger is of no use without it. Restore it.")
        else:
            identity = _Identity(lasting_secret=secrets.token_hex(32))
        key, joining = Keys(bytes.fromhex(invitation.secret)).public_signing, identity.joining
        secret = joining.secret if joining and joining.invitation == key else secrets.token_hex(32)
        joining = Membership(name=invitation.site, coordinator=invitation.coordinator, secret=secret, invitation=key)
        private_folder(self.folder)
        write_stored(self._identity_file, identity.model_copy(update={"joining": joining}))
        return joining

    def finish_joining(self) -> None:
        identity = self._identity
        if identity.joined is None and not self.ledger_file.exists():
            with drafted(self.ledger_file) as draft:
                Ledger.create(draft).close()
        if not self.policy_file.exists():
            write_whole(self.policy_file, files("rtfed_client").joinpath("policy.toml").read_bytes(), mode=0o600)
        write_stored(self._identity_file, _Identity(lasting_secret=identity.lasting_secret, joined=identity.joining))
