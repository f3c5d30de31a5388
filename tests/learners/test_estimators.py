"""The formulas of docs/learners.md, against statsmodels on the rows."""

import numpy as np
import pytest
import statsmodels.api as sm
from lifelines.datasets import load_gbsg2
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from rtfed.federation.local import LocalFederation
from rtfed.federation.protocol import Total
from rtfed.learners import hazard, hazard_noisy, linear, newton, scaling, symmetric
from rtfed.learners.problem import Learner, Problem

RNG = np.random.default_rng(4)
X = RNG.normal([0.2, -0.1], [0.25, 0.15], (400, 2))
MARGIN = X @ [3, -4] - 1.5


def private_logistic(x, y, noisy_federation, *, ratios=True, **noise):
    problem = Problem(name="p", inputs=x.shape[1], example=lambda row: row, noisy=True, tends_to_exact=True)
    releases = linear.releases(Learner(), problem, ratios=ratios)
    federation = noisy_federation(releases, list(zip(x, y, strict=True)), **noise)
    return linear.fit_fully(Learner(), problem, federation, ratios=ratios)


def test_while_noise_holds_the_radius_the_fit_is_a_weighted_logistic_regression_with_sandwich_errors(noisy_federation):
    class OnlyClaimsNoise(noisy_federation):
        def sum(self, release, parameters=()):
            claimed = 12.0 if "gradient" in release.name else 0.0
            return Total(super().sum(release, parameters).value, claimed)

    y = (np.random.default_rng(0).random(len(X)) < expit(MARGIN)).astype(float)
    fitted = private_logistic(X, y, OnlyClaimsNoise, sites=0)

    model, terms = linear.layout(Learner(), 2).unpack(fitted.weights), sm.add_constant(X)
    lengths = np.linalg.norm(sm.add_constant((X - model.centre) / model.spread), axis=1)
    w = np.minimum(1, np.sqrt(1 + 0.2 * 2) / lengths)
    theirs = sm.GLM(y, terms, sm.families.Binomial(), var_weights=w).fit()
    inverse, variances = theirs.cov_params(), theirs.mu * (1 - theirs.mu)
    sandwich = inverse @ (terms.T * w**2 * variances) @ terms @ inverse
    noise = 12**2 / 24 * (inverse @ np.diag(np.append(1, model.spread**2)) @ inverse)
    assert fitted.ratios[:, 0] == pytest.approx(theirs.params[1:], rel=0.02)
    assert linear.slopes(Learner(), fitted.weights, 2)[0] != pytest.approx(theirs.params[1:], rel=0.05)
    assert (fitted.ratios[:, 1] / np.sqrt(np.diag(sandwich + noise))[1:]).tolist() == pytest.approx([1, 1], abs=0.1)


def gbsg2():
    """Nodes, which have a long tail; hormones; and the tumour's size. Each is within -1 to 1."""
    frame = load_gbsg2()
    x = np.column_stack([frame.pnodes / 30 - 1, frame.horTh == "yes", frame.tsize / 75 - 1])
    return x, frame.time.to_numpy(float), frame.cens.to_numpy(float)


def test_as_the_noise_vanishes_odds_ratios_of_a_skewed_predictor_become_those_of_statsmodels(noisy_federation):
    x, _, event = gbsg2()
    fitted, theirs = private_logistic(x, event, noisy_federation, sites=1e-6), sm.Logit(event, sm.add_constant(x)).fit()
    assert [fitted.intercept, *fitted.ratios[:, 0]] == pytest.approx(theirs.params, rel=0.01)
    assert fitted.covariance == pytest.approx(theirs.cov_params(), rel=0.03, abs=1e-4)


def test_as_the_noise_vanishes_hazard_ratios_of_a_skewed_predictor_become_those_of_cox(noisy_federation):
    x, days, event = gbsg2()
    rows = list(zip(x, np.where(event, days, -days), strict=True))
    problem = Problem(name="p", inputs=3, example=lambda row: row, noisy=True, indicators=(1,))
    events, intervals = (
        problem.changed(lambda x, y: (x, float(y > 0))),
        hazard.Intervals(2700 * np.linspace(0, 1, 11) ** 2),
    )
    shape = (np.histogram(days[event > 0], intervals.edges_days)[0] + 0.1) / intervals.exposure(days).sum(axis=0)
    sums = hazard_noisy.releases(intervals, Learner(steps=15), problem, share=0.9, ratios=True)
    federation = noisy_federation([*scaling.releases(events), *sums], rows, sites=1e-6)
    fitted = hazard_noisy.fit(intervals, Learner(), sums, federation, scaling.measure(events, federation), shape)
    cox = sm.PHReg(days, x, status=event, ties="efron").fit()
    assert np.abs((fitted.ratios[:, 0] - cox.params) / cox.bse).max() < 0.15


def test_as_the_noise_vanishes_the_descent_converges_for_terms_that_nearly_repeat_each_other(noisy_federation):
    rng = np.random.default_rng(2)
    u = rng.uniform(0, 1, 400)
    x, y = 2 * np.column_stack([u, u**2, u**3]) - 1, (rng.random(400) < expit(1 - 16 * (u - 0.5) ** 2)).astype(float)
    weights = private_logistic(x, y, noisy_federation, ratios=False, sites=1e-6).weights
    z = scaling.standardised(x, linear.layout(Learner(), 3).unpack(weights))
    theirs = LogisticRegression(C=1 / Learner().penalty, tol=1e-9).fit(z, y).predict_proba(z)[:, 1]
    assert linear.predict(Learner(), weights, x) == pytest.approx(theirs, abs=0.005)


def test_two_predictors_that_noise_cannot_tell_apart_get_no_ratio_and_leave_the_others_theirs(noisy_federation):
    x = np.column_stack([X, X[:, 1] + np.random.default_rng(1).normal(0, 0.002, len(X))])
    y = (np.random.default_rng(0).random(len(X)) < expit(MARGIN)).astype(float)
    (first, error), *twins = private_logistic(x, y, noisy_federation, sites=1, epsilon=20).ratios
    assert abs(first - 3) < 1.96 * error < 1.5
    assert np.isnan(twins).all()


def test_under_much_noise_the_mean_predicted_risk_is_still_the_share_with_the_event(noisy_federation):
    rng = np.random.default_rng(5)
    x = rng.normal(0, 0.3, (300, 8))
    y = (rng.random(300) < expit(2 * x[:, 0] - 2)).astype(float)
    fits = [private_logistic(x, y, noisy_federation, ratios=False, sites=10, seed=seed) for seed in range(5)]
    risks = [linear.predict(Learner(), fitted.weights, x) for fitted in fits]
    assert np.mean(risks) == pytest.approx(y.mean(), rel=0.2)


def test_the_exact_intercept_and_covariance_are_those_of_statsmodels():
    y = (np.random.default_rng(0).random(len(X)) < expit(MARGIN)).astype(float)
    problem = Problem(name="p", inputs=2, example=lambda row: row, noisy=False)
    fitted = linear.fit_fully(Learner(), problem, LocalFederation.of(list(zip(X, y, strict=True))), ratios=True)
    theirs = sm.Logit(y, sm.add_constant(X)).fit()
    assert fitted.intercept == pytest.approx(theirs.params[0], rel=1e-5)
    assert fitted.covariance == pytest.approx(theirs.cov_params(), rel=1e-3)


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
