"""Extended Markov blankets, by forward and backward selection on a covariance matrix alone."""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc

from rtfed.arrays import FloatArray

Group = Sequence[int]
"""The rows of the matrix that stand for one variable."""
_FAMILYWISE_ERROR = 0.01
"""The chance that one blanket takes in any irrelevant variable."""


def extended_blankets(
    covariance: FloatArray,
    patients: float,
    variables: Sequence[Group],
    outcomes: Sequence[tuple[Group, Group]],
    *,
    most: int,
) -> list[int]:
    """The variables in any outcome's blanket, then those in the blankets of these, and so on, nearest first.

    An outcome comes with what is always conditioned on.
    """
    nearest = (member for pair in outcomes for member in blanket(covariance, patients, variables, *pair))
    family = list(dict.fromkeys(nearest))
    for place in range(most):
        if place < len(family) < most:
            kin = blanket(covariance, patients, variables, variables[family[place]])
            family += [member for member in kin if member not in family]
    return family[:most]


def blanket(
    covariance: FloatArray, patients: float, variables: Sequence[Group], target: Group, given: Group = ()
) -> list[int]:
    """Grows by the variable that tells most about the target, then drops those that the others make needless."""
    definite = covariance + 1e-6 * np.eye(len(covariance))
    level = _FAMILYWISE_ERROR / max(len(variables), 1)
    members: list[int] = []

    def p_value(variable: int) -> float:
        """By Wilks' test, that the variable is independent of the target, given the other members."""
        others = [*given, *(row for member in members if member != variable for row in variables[member])]
        tested = list(variables[variable])
        sets = ([*others, *target], [*others, *tested], [*others, *tested, *target], others)
        information = np.dot([np.linalg.slogdet(definite[np.ix_(rows, rows)])[1] for rows in sets], [1, 1, -1, -1])
        return float(chdtrc(len(tested) * len(target), max(patients - len(others) - 4, 0) * max(information, 0)))

    outside = [index for index, group in enumerate(variables) if list(group) != list(target)]
    while outside and p_value(best := min(outside, key=p_value)) < level:
        members.append(best)
        outside.remove(best)
    while members and p_value(worst := max(members, key=p_value)) >= level:
        members.remove(worst)
    return members
