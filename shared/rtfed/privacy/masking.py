"""Pairwise masks over 64-bit fixed-point integers. They cancel in the total of all sites, and in nothing less."""

import hmac
from collections.abc import Iterable, Sequence

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand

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
        ours = key.public_key().public_bytes_raw()
        shared = {peer: key.exchange(X25519PublicKey.from_public_bytes(peer)) for peer in roster_keys if peer != ours}
        # HKDF's first step, which is the same in every round. It takes in both keys, since several keys give the same
        # secret: a hostile site could otherwise enrol with an honest one's twin, and cancel that site's mask.
        self._pairs = [
            (hmac.digest(study_id.encode(), secret + min(ours, peer) + max(ours, peer), "sha256"), ours < peer)
            for peer, secret in shared.items()
        ]

    def mask(self, words: Words, request_digest: str) -> Words:
        """Sites that were sent different requests draw different masks, and their total is noise."""
        masked, info = words.copy(), b"rtfed mask 2 " + request_digest.encode()
        chunks = [masked[start : start + CHUNK] for start in range(0, len(masked), CHUNK)]
        for secret, adds in self._pairs:
            stream = Keystream(HKDFExpand(SHA256(), 32, info).derive(secret))
            for chunk in chunks:
                (np.add if adds else np.subtract)(chunk, stream.words(len(chunk)), out=chunk)
        return masked
