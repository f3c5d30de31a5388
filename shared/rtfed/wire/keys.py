"""The keys by which parties know each other."""

import secrets
from dataclasses import dataclass, field
from functools import cached_property

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from rtfed.errors import Refusal


@dataclass(frozen=True)
class Keys:
    """A party's private keys, all derived from one secret that never leaves it."""

    secret: bytes = field(default_factory=lambda: secrets.token_bytes(32), repr=False)

    def derive(self, purpose: str, length: int = 32) -> bytes:
        return HKDF(SHA256(), length, None, f"rtfed {purpose}".encode()).derive(self.secret)

    @cached_property
    def signing(self) -> Ed25519PrivateKey:
        return Ed25519PrivateKey.from_private_bytes(self.derive("signing"))

    @property
    def exchange(self) -> X25519PrivateKey:
        return X25519PrivateKey.from_private_bytes(self.derive("exchange"))

    @property
    def public_signing(self) -> str:
        return self.signing.public_key().public_bytes_raw().hex()

    @property
    def public_exchange(self) -> str:
        return self.exchange.public_key().public_bytes_raw().hex()


def is_sound_exchange_key(public_hex: str) -> bool:
    """False for a point of small order, however it is encoded: the secret shared with it is known to everyone."""
    try:
        # Every private key is a multiple of the cofactor, so exactly those points give zero, which is refused.
        X25519PrivateKey.generate().exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(public_hex)))
    except ValueError:
        return False
    return True


def fingerprint(digest: str) -> str:
    """The first 160 bits of a key or a digest, in groups that can be read out."""
    return "-".join(digest[start : start + 5] for start in range(0, 40, 5))


def verify(public_signing: str, signature: bytes, text: bytes) -> None:
    try:
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_signing)).verify(signature, text)
    except InvalidSignature:
        raise Refusal("The message is not signed by the expected key.") from None
