"""Cryptographic randomness, for noise, samples and masks."""

import secrets

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from scipy.special import ndtri

from rtfed.arrays import BoolArray, FloatArray, Words

CHUNK = 1 << 15
"""Numbers drawn at a time, few enough to stay in the processor's cache."""


class Keystream:
    """AES-256 in counter mode. Without a key, the operating system supplies one."""

    def __init__(self, key: bytes | None = None) -> None:
        self._cipher = Cipher(algorithms.AES256(key or secrets.token_bytes(32)), modes.CTR(bytes(16))).encryptor()

    def words(self, count: int) -> Words:
        return np.frombuffer(self._cipher.update(bytes(8 * count)), dtype="<u8")

    def normal(self, count: int) -> FloatArray:
        """Standard normal float64 values: one bit gives the sign, and 63 a point in the lower tail."""
        words = self.words(count)
        magnitude = ndtri(((words >> 1) + 0.5) / 2.0**64)
        return np.where(words & 1, magnitude, -magnitude)

    def add_noise(self, values: FloatArray, sd: float) -> FloatArray:
        """In place."""
        for start in range(0, len(values) if sd else 0, CHUNK):
            chunk = values[start : start + CHUNK]
            chunk += sd * self.normal(len(chunk))
        return values

    def chances(self, count: int, chance: float) -> BoolArray:
        """Independent draws, each true with this chance."""
        return (self.words(count) >> 11) < int(chance * 2**53)
