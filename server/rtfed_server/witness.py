"""A few numbers by which to tell whether two requests' parameters differ by more than rounding."""

import hashlib

import numpy as np

TOLERANCE = 1e-4
"""Relative for a parameter above 1, and absolute for a smaller one. It leaves room for the rounding of float32."""
_SUMS = 256


def witness_of(payload: bytes) -> bytes:
    """The parameters, dealt in turn to 256 sums with fixed weights of either sign and of a size from 1 to 2.

    A change of one parameter thus shows in full however many there are, and changes of several cancel only by chance.
    """
    count = len(payload) // 8
    drawn = np.frombuffer(hashlib.shake_128(b"rtfed witness").digest(count), np.int8)
    terms = np.zeros(-(-count // _SUMS) * _SUMS)
    np.arcsinh(np.frombuffer(payload, "<f8", count), out=terms[:count])
    terms[:count] *= drawn / np.float32(128) + np.where(drawn < 0, np.float32(-1), np.float32(1))
    return np.asarray(terms.reshape(-1, _SUMS).sum(axis=0)[:count], "<f8").tobytes()


def agree(first: bytes, second: bytes) -> bool:
    if len(first) != len(second):
        return False
    return bool((np.abs(np.frombuffer(first, "<f8") - np.frombuffer(second, "<f8")) <= TOLERANCE).all())
