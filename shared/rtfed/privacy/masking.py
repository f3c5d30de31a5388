"""Pairwise masks over 64-bit fixed-point integers. They cancel in the total of all sites, and in nothing less."""

from collections.abc import Iterable, Sequence

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from rtfed.arrays import FloatArray, Words
from rtfed.privacy.randomness import CHUNK, Keystream


def to_words(values: FloatArray, step: float) -> Words:
    return np.asarray(np.rint(values / step), dtype="<i8").view(np.uint64)


def total_of(replies: Iterable[Words], step: float) -> FloatArray:
    """Adds modulo 2^64, which removes the masks, and leaves fixed point."""
    first, *others = replies
    total = first.copy()
    for words in others:
        total += words
    return total.view(np.int64).astype(np.float64) * step


class Masker:
    """One site's masks in one study."""

    def __init__(self, key: X25519PrivateKey, roster_keys: Sequence[bytes], study_id: str) -> None:
        own = key.public_key().public_bytes_raw()
        self._salt = study_id.encode()
        self._pairs = [
            (key.exchange(X25519PublicKey.from_public_bytes(peer)), own < peer) for peer in roster_keys if peer != own
        ]

    def mask(self, words: Words, request_digest: str) -> Words:
        """Sites that were sent different requests draw different masks, and their total is noise."""
        masked = words.copy()
        for secret, adds in self._pairs:
            info = b"rtfed mask 1 " + request_digest.encode()
            stream = Keystream(HKDF(SHA256(), 32, self._salt, info).derive(secret))
            for start in range(0, len(masked), CHUNK):
                chunk = masked[start : start + CHUNK]
                (np.add if adds else np.subtract)(chunk, stream.words(len(chunk)), out=chunk)
        return masked
