"""A symmetric matrix as its upper triangle: half the numbers for the noise to reach.

Entries off the diagonal are multiplied by sqrt(2), so the triangle's Euclidean length is the matrix's Frobenius norm.
"""

import math
from functools import cache

import numpy as np

from rtfed.arrays import FloatArray, IntArray


def size(order: int) -> int:
    return order * (order + 1) // 2


def pack(matrix: FloatArray) -> FloatArray:
    rows, columns, factors = _triangle(len(matrix))
    return np.asarray(matrix[rows, columns] * factors)


def outer(vector: FloatArray) -> FloatArray:
    """The packed outer product of a vector with itself."""
    rows, columns, factors = _triangle(len(vector))
    return np.asarray(vector[rows] * vector[columns] * factors)


def unpack(packed: FloatArray) -> FloatArray:
    """Undoes `pack`, along the last axis."""
    order = math.isqrt(2 * packed.shape[-1])
    rows, columns, factors = _triangle(order)
    matrix = np.zeros((*packed.shape[:-1], order, order))
    matrix[..., rows, columns] = matrix[..., columns, rows] = packed / factors
    return matrix


@cache
def _triangle(order: int) -> tuple[IntArray, IntArray, FloatArray]:
    rows, columns = np.triu_indices(order)
    return rows, columns, np.where(rows == columns, 1, math.sqrt(2))
