"""The formulas of docs/learners.md, against statsmodels on the rows."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit

from rtfed.federation.local import LocalFederation
from rtfed.learners import hazard, linear, newton, scaling, symmetric
from rtfed.learners.problem import Learner, Problem

RNG = np.random.default_rng(4)
X = RNG.normal([0.2, -0.1], [0.25, 0.15], (400, 2))
MARGIN = X @ [3, -4] - 1.5


def test_without_its_noise_the_bounded_fit_is_a_weighted_logistic_regression_with_sandwich_errors(noisy_federation):
    y = (np.random.default_rng(0).random(len(X)) < expit(MARGIN)).astype(float)
    learner, problem = Learner(), Problem(name="p", inputs=2, example=lambda row: row, noisy=True)
    releases = linear.releases(learner, problem, ratios=True)
    federation = noisy_federation(releases, list(zip(X, y, strict=True)), sites=0)
    weights, _, ratios = linear.fit_fully(learner, problem, federation, ratios=True)

    model, terms = linear.layout(learner, 2).unpack(weights), sm.add_constant(X)
    lengths = np.linalg.norm(sm.add_constant((X - model.centre) / model.spread), axis=1)
    w = np.minimum(1, np.sqrt(1 + 0.2 * 2) / lengths)
    theirs = sm.GLM(y, terms, sm.families.Binomial(), var_weights=w).fit()
    inverse, variances = theirs.cov_params(), theirs.mu * (1 - theirs.mu)
    sandwich = inverse @ (terms.T * w**2 * variances) @ terms @ inverse
    assert ratios[:, 0] == pytest.approx(theirs.params[1:], rel=0.01)
    assert linear.slopes(learner, weights, 2)[0] != pytest.approx(theirs.params[1:], rel=0.05)
    assert (ratios[:, 1] / np.sqrt(np.diag(sandwich))[1:]).tolist() == pytest.approx([1.1, 1.1], abs=0.1)


def test_the_exact_hazard_model_is_a_poisson_regression_on_follow_up_split_at_the_intervals():
    rng, edges = np.random.default_rng(1), np.array([0, 100, 400, 1000.0])
    dies, leaves = 300 * rng.exponential(size=len(X)) * np.exp(-MARGIN), rng.uniform(50, 1000, len(X))
    days, event = np.minimum(dies, leaves), dies < leaves
    rows = LocalFederation.of(list(zip(X, np.where(event, days, -days), strict=True)))
    problem = Problem(name="p", inputs=2, example=lambda row: row, noisy=False)
    intervals, scale = hazard.Intervals(edges), scaling.measure(problem, rows)
    release = hazard.release(intervals, problem, share=1, by_site=False)
    profile = hazard.ProfileLikelihood(intervals, release, rows, scale.centre, scale.spread)
    ratios = scaling.per_unit(newton.maximum_likelihood(profile, np.zeros(2)), scale.spread)

    patient, interval = np.nonzero(days[:, None] > edges[:-1])
    at_risk_days = np.minimum(days[patient], edges[interval + 1]) - edges[interval]
    events = event[patient] & (days[patient] <= edges[interval + 1])
    terms = np.column_stack([X[patient], np.eye(3)[interval]])
    theirs = sm.GLM(events, terms, sm.families.Poisson(), exposure=at_risk_days).fit()
    assert ratios == pytest.approx(np.column_stack([theirs.params, theirs.bse])[:2], rel=1e-4)


def test_a_packed_symmetric_matrix_keeps_its_entries_and_its_length():
    matrix = np.outer(X[:5, 0], X[:5, 0])
    assert symmetric.unpack(symmetric.outer(X[:5, 0])) == pytest.approx(matrix)
    assert np.linalg.norm(symmetric.pack(matrix)) == pytest.approx(np.linalg.norm(matrix))
