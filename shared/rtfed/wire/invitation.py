"""How a site finds its coordinator, and knows it again."""

import ssl
from importlib.metadata import version
from typing import Annotated, Literal

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from pydantic import AwareDatetime, Field, StringConstraints

from rtfed.errors import InputError
from rtfed.schema.documents import Document
from rtfed.schema.study import Digest, Name
from rtfed.wire.keys import fingerprint

ENROL_PATH = "/rtfed/enrol/"
HELLO_PATH = "/rtfed/hello/"
"""Each is followed by the public key that the request is signed with."""
VERSION_HEADER = "rtfed-version"

Host = Annotated[str, StringConstraints(pattern=r"^(?:[a-z0-9][a-z0-9.-]{0,252}|[0-9a-f:]{2,45})$")]
Cause = Literal["unknown", "revoked", "invitation", "clock", "version", "inactive", "rate", "size", "invalid", "path"]


def release_line() -> str:
    """Parties work together if their versions agree in the first two numbers."""
    return ".".join(version("rtfed").split(".")[:2])


def certificates_in(pem: bytes, where: object) -> str:
    """Without any key that the same file may hold."""
    try:
        return b"".join(found.public_bytes(Encoding.PEM) for found in x509.load_pem_x509_certificates(pem)).decode()
    except ValueError:
        raise InputError(f"{where} holds no certificate in PEM format (-----BEGIN CERTIFICATE-----).") from None


class Coordinator(Document):
    host: Host
    port: int = Field(ge=1, le=65535)
    key: Digest
    """Its public signing key. This, and not the TLS certificate, is what a site acts on."""
    authorities: str = Field(max_length=1 << 18)
    """Those that may issue its certificate, as PEM."""
    public_certificate: bool = False
    """Whether the authorities that the site's system trusts may issue it too."""

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.key)

    def tls(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        context.load_verify_locations(cadata=self.authorities)
        if self.public_certificate:
            context.load_default_certs()
        return context


class Invitation(Document):
    format: Literal[1] = 1
    site: Name
    coordinator: Coordinator
    secret: Digest
    """Of the key that signs the enrolment. It is never sent, and the coordinator keeps only the public key."""
    expires: AwareDatetime


class TurnedAway(Document):
    """The body of an HTTP error from the coordinator."""

    cause: Cause
    version: Annotated[str, StringConstraints(pattern=r"^[0-9.]{1,20}$")]
    time: float
    """By the coordinator's clock."""
