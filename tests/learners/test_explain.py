from itertools import combinations, permutations

import numpy as np
import pytest

from rtfed.learners import explain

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
    monkeypatch.setattr(explain, "MOST_EXACT", most_exact)
    found = explain.explain(model, X, "abcde", BACKGROUND, SHARES)
    values = list(found.parts.values())
    assert values == pytest.approx([by_definition(range(5), feature) for feature in range(5)], abs=tolerance)
    assert found.average + sum(values) == pytest.approx(model(X), abs=1e-12)
    assert found.interactions.sum(axis=1) == pytest.approx(values, abs=1e-12)
    expected = []
    for one, other in combinations(range(5), 2):
        rest = set(range(5)) - {other}
        expected.append((by_definition(rest, one, [other]) - by_definition(rest, one)) / 2)
    assert np.abs(expected).max() > 0.25
    assert found.interactions[np.triu_indices(5, 1)] == pytest.approx(expected, abs=tolerance)


def test_the_levels_of_a_category_are_one_feature():
    slopes = np.array([2.0, -1.0, 3.0, 0.5, 1.0])
    found = explain.explain(lambda rows: rows @ slopes, X, "abbbc", BACKGROUND, SHARES, quickly=True)
    effects = slopes * (X - SHARES @ BACKGROUND)
    assert found.parts == pytest.approx({"a": effects[0], "b": effects[1:4].sum(), "c": effects[4]})
