"""Principal components, whitening and stepwise regression, from second moments alone."""

import numpy as np
from scipy.special import fdtrc

from rtfed.arrays import FloatArray
from rtfed.federation.settling import settled


def principal_components(covariance: FloatArray, count: int) -> FloatArray:
    """As columns, the largest first."""
    return np.asarray(np.linalg.eigh(covariance)[1][:, ::-1][:, :count])


def whitener(second_moments: FloatArray, *, ridge: float) -> FloatArray:
    """The symmetric matrix that gives inputs a second moment of 1, save in directions where it is below `ridge`.

    After it, gradient descent moves as fast in every direction, and noise harms them all alike.
    """
    variances, directions = np.linalg.eigh(second_moments)
    return settled((directions / np.sqrt(np.maximum(variances, 0) + ridge)) @ directions.T)


def stepwise_regression(
    covariance: FloatArray, cross: FloatArray, variance: float, patients: float, *, p_to_enter: float = 0.05
) -> FloatArray:
    """Forward selection by partial determination; the coefficients of inputs that never enter are zero.

    `covariance` is the inputs', `cross` theirs with the outcome, and `variance` the outcome's.
    """
    chosen: list[int] = []
    coefficients = np.zeros(len(cross))
    unexplained = variance
    while (freedom := patients - len(chosen) - 2) >= 1 and unexplained > 0:
        fits = np.linalg.solve(covariance[np.ix_(chosen, chosen)], covariance[chosen])
        partial_variance = np.diag(covariance) - np.einsum("ij,ij->j", covariance[chosen], fits)
        new = partial_variance > 1e-6 * np.diag(covariance) + 1e-9
        gains = np.where(new, (cross - cross[chosen] @ fits) ** 2 / np.where(new, partial_variance, 1), 0)
        best = int(gains.argmax())
        unexplained -= gains[best]
        if not gains[best] or (unexplained > 0 and fdtrc(1, freedom, gains[best] * freedom / unexplained) > p_to_enter):
            break
        chosen.append(best)
    coefficients[chosen] = np.linalg.solve(covariance[np.ix_(chosen, chosen)], cross[chosen])
    return coefficients
