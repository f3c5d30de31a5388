"""Cryptographic randomness, for noise and for masks."""

import secrets

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from scipy.special import ndtri

from rtfed.arrays import FloatArray, Words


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
