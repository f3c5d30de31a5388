from itertools import combinations, permutations

import numpy as np
import pytest

from rtfed.tasks.plan_review.methods import shapley

X, SHARES = np.array([1.0, 1.5, -0.5, 2.0, 1.0]), np.array([0.3, 0.7])
BACKGROUND = np.array([[-1.0, 0.0, 0.5, 0.0, 0.0], [0.0, -1.0, 0.2, 1.0, 3.0]])


def model(rows):
    a, b, c, d, _ = rows.T
    return np.tanh(a * b + c) + (a > 0.1) * (c < 0) * d


def worth(own):
    return SHARES @ model(np.where(np.isin(range(5), own), X, BACKGROUND))


def by_definition(players, feature, given=()):
    """The feature's mean gain over all orders in which the players could join."""
    before = [order[: order.index(feature)] for order in permutations(players)]
    return np.mean([worth([*given, *own, feature]) - worth([*given, *own]) for own in before])


@pytest.mark.parametrize(("most_exact", "tolerance"), [(5, 1e-12), (4, 0.06)], ids=["exact", "sampled"])
def test_values_and_interactions_are_shapleys_and_add_up(monkeypatch, most_exact, tolerance):
    monkeypatch.setattr(shapley, "MOST_EXACT", most_exact)
    found = shapley.explain(model, X, BACKGROUND, SHARES)
    assert found.values == pytest.approx([by_definition(range(5), feature) for feature in range(5)], abs=tolerance)
    assert found.base + found.values.sum() == pytest.approx(model(X), abs=1e-12)
    assert found.interactions.sum(axis=1) == pytest.approx(found.values, abs=1e-12)
    expected = []
    for one, other in combinations(range(5), 2):
        rest = set(range(5)) - {other}
        expected.append((by_definition(rest, one, [other]) - by_definition(rest, one)) / 2)
    assert np.abs(expected).max() > 0.25
    assert found.interactions[np.triu_indices(5, 1)] == pytest.approx(expected, abs=tolerance)
