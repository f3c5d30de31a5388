"""The coordinator's state: its keys, its certificate, the roster and a journal for each study."""

import secrets
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from cryptography import x509

from rtfed.errors import InputError
from rtfed.files import drafted, private_folder, write_whole
from rtfed.schema.documents import Document, validated
from rtfed.schema.stored import read_stored, write_stored
from rtfed.schema.study import Digest
from rtfed.wire.invitation import Coordinator, Invitation, certificates_in
from rtfed.wire.keys import Keys
from rtfed_server import certificates
from rtfed_server.revocations import Revocations
from rtfed_server.roster import Roster


class _Identity(Document):
    format: Literal[1] = 1
    coordinator: Coordinator
    secret: Digest


class ControlAddress(Document):
    """Where the running server listens for this machine's `rtfed study` commands."""

    format: Literal[1] = 1
    port: int
    token: Digest


class ServerHome:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.certificate_file = folder / "certificate.pem"
        self.control_file = folder / "door.json"
        self.lock_file = folder / "server.lock"
        self.studies_folder = folder / "journals"
        self.drafts_folder = folder / "drafts"
        self.results_folder = folder / "results"
        """Has a folder for each study whose results the console shows."""
        self.ca_file = folder / "ca.pem"
        self._authority_file = folder / "authority.pem"
        self._identity_file = folder / "server.json"

    @classmethod
    def open(cls, folder: Path) -> Self:
        home = cls(folder)
        if not home.is_set_up:
            raise InputError(f"{folder} is not a coordinator's home. Make one with: rtfed server init --host NAME")
        return home

    @classmethod
    def create(
        cls, folder: Path, host: str, port: int, institutions: bytes | None = None, ca: Path | None = None
    ) -> Self:
        """`institutions` is the institution's certificate with its key, and `ca` its authority unless it is public."""
        home, keys = cls(folder), Keys()
        if home._identity_file.exists():
            raise InputError(f"{folder} holds a coordinator already. New keys would cut off all its sites.")
        try:
            place = {"host": host.lower(), "port": port, "key": keys.public_signing, "authorities": ""}
            coordinator = validated(Coordinator, place, "")
        except InputError:
            raise InputError(
                f'--host is "{host}"; expected the name or IP address by which sites reach this machine,'
                " without https:// or a port."
            ) from None
        authority = certificates.new_authority(coordinator.host)
        ours = certificates_in(authority, "")
        theirs = certificates_in(ca.read_bytes(), ca) if ca else ""
        trust = {"authorities": ours + theirs, "public_certificate": bool(institutions and not ca)}
        coordinator = coordinator.model_copy(update=trust)
        private_folder(folder)
        home._install(institutions or certificates.issue(authority, coordinator.host), coordinator)
        write_whole(home._authority_file, authority, mode=0o600)
        write_whole(home.ca_file, ours.encode())
        Roster(folder / "roster.sqlite", new=True).close()
        write_stored(home._identity_file, _Identity(coordinator=coordinator, secret=keys.secret.hex()))
        home.revocations.reconcile()
        return home

    @property
    def is_set_up(self) -> bool:
        return self._identity_file.exists()

    def close(self) -> None:
        if "roster" in vars(self):
            self.roster.close()

    @cached_property
    def _identity(self) -> _Identity:
        return read_stored(_Identity, self._identity_file)

    @property
    def coordinator(self) -> Coordinator:
        return self._identity.coordinator

    @property
    def keys(self) -> Keys:
        return Keys(bytes.fromhex(self._identity.secret))

    @cached_property
    def roster(self) -> Roster:
        return Roster(self.folder / "roster.sqlite")

    @cached_property
    def revocations(self) -> Revocations:
        return Revocations(self.folder, self.coordinator.key, self.roster)

    def invite(self, site: str, days: float, out: Path | None = None) -> Invitation:
        secret, expires = secrets.token_bytes(32), datetime.now(UTC) + timedelta(days=days)
        try:
            content = {"site": site, "coordinator": self.coordinator, "secret": secret.hex(), "expires": expires}
            invitation = validated(Invitation, content, "")
        except InputError:
            raise InputError("A site's name has up to 64 letters, digits, dots, hyphens and underscores.") from None
        if out and (out.exists() or not out.parent.is_dir()):
            raise InputError(f"{out} exists already, or its folder does not. Choose another --out.")
        earlier = self.roster.keys_of(site)
        self.roster.invite(site, Keys(secret).public_signing, expires.timestamp())
        if earlier:
            self.revocations.add(earlier)
        if out:
            write_stored(out, invitation)
        return invitation

    @property
    def certificate(self) -> x509.Certificate:
        return x509.load_pem_x509_certificate(self.certificate_file.read_bytes())

    def issues_its_own(self) -> bool:
        return self.certificate.issuer == x509.load_pem_x509_certificate(self._authority_file.read_bytes()).subject

    def renew(self, institutions: bytes | None = None) -> None:
        new = institutions or certificates.issue(self._authority_file.read_bytes(), self.coordinator.host)
        self._install(new, self.coordinator)

    def narrow_authority(self) -> bool:
        """Limits an authority that rtfed 0.1 made to TLS servers. Returns whether there was one."""
        old = self._authority_file.read_bytes()
        if certificates.is_narrow(old):
            return False
        new = certificates.new_authority(self.coordinator.host, in_place_of=old)
        authorities = self.coordinator.authorities.replace(certificates_in(old, ""), certificates_in(new, ""))
        coordinator = self.coordinator.model_copy(update={"authorities": authorities})
        self._identity = self._identity.model_copy(update={"coordinator": coordinator})
        write_stored(self._identity_file, self._identity)
        write_whole(self.ca_file, certificates_in(new, "").encode())
        write_whole(self._authority_file, new, mode=0o600)
        return True

    def _install(self, certificate: bytes, coordinator: Coordinator) -> None:
        with drafted(self.certificate_file) as draft:
            write_whole(draft, certificate, mode=0o600)
            certificates.check_as_a_site(draft, coordinator)
