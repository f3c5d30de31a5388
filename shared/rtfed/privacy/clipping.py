"""Clipping: the one loop by which patients' contributions, gradients included, become a sum that may leave."""

import logging
import math
import traceback
from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from rtfed.arrays import FloatArray
from rtfed.privacy.faults import is_machine_fault

P = TypeVar("P")

Contributions = Callable[[FloatArray], Callable[[P], ArrayLike]]
"""From a request's parameters to the function that gives one patient's numbers."""


def sum_of_clipped(
    contributions: Contributions[P],
    patients: Iterable[P],
    parameters: FloatArray,
    *,
    size: int,
    bound: float,
    warn: bool = False,
) -> FloatArray:
    """A sum that adding or removing any one patient moves by at most `bound`.

    A patient who fails, or whose numbers are not finite, counts as zero: that is as private as their value.
    With `warn`, the site's own console hears of a failure. A fault of the machine is raised.
    """
    parameters = _frozen(parameters)
    total = np.zeros(size)
    with np.errstate(all="ignore"):
        of_patient = contributions(parameters)
        for patient in patients:
            try:
                value = np.asarray(of_patient(patient), dtype=np.float64).reshape(size)
            except Exception as error:
                traceback.clear_frames(error.__traceback__)  # They hold the memory that may have run out.
                suspect = is_machine_fault(error)
                if suspect and not _parameters_are_to_blame(contributions, patient, parameters):
                    raise
                if suspect or warn:
                    logging.getLogger("rtfed").warning(
                        "A patient's contribution failed (%s), and counts as zero.", type(error).__name__
                    )
                continue
            if math.isfinite(length := math.sqrt(value.dot(value))):  # And so is every number in it.
                total += value if length <= bound else value * (bound / length)
    return total


def _frozen(values: FloatArray) -> FloatArray:
    """Read-only, so that no patient can leave a trace in them for the next."""
    if values.flags.writeable:
        values = values.copy()
        values.flags.writeable = False
    return values


def _parameters_are_to_blame(contributions: Contributions[P], patient: P, parameters: FloatArray) -> bool:
    """Whether the machine copes with this patient under tame parameters, and fails again under the request's.

    A stopped round is free. If parameters could stop it, as by asking for an absurd array for one chosen patient,
    the coordinator would learn for nothing whether that patient is there.
    """

    def faults(given: FloatArray) -> bool:
        try:
            contributions(given)(patient)
        except Exception as error:
            return is_machine_fault(error)
        return False

    tame = np.random.default_rng(0).uniform(0.25, 0.75, len(parameters))
    return not faults(_frozen(tame)) and faults(parameters)
