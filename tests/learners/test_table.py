"""Each learner against scikit-learn on the pooled rows of a generated table."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR, LinearSVC
from sklearn.tree import DecisionTreeClassifier

from rtfed.federation.local import LocalFederation
from rtfed.learners import neighbours, selection, table
from rtfed.learners.problem import Learner, Problem

RNG = np.random.default_rng(1)
X = np.column_stack([RNG.normal([0.2, -0.3, 0, 0], [0.3, 0.1, 0.2, 0.3], (2400, 4)), RNG.random(2400) < 0.3])
MARGIN = 4 * X[:, 0] + 6 * X[:, 1] + X[:, 4] + 25 * X[:, 2] ** 2 - 1
Y = (RNG.random(2400) < expit(MARGIN)).astype(float)
TRAIN, TEST = slice(400), slice(400, None)


def problem(noisy=False):
    return Problem(name="p", inputs=5, example=lambda row: row, noisy=noisy, indicators=(4,))


def fitted(learner, labels=Y):
    return table.fit(learner, problem(), LocalFederation.of(list(zip(X[TRAIN], labels[TRAIN], strict=True))))


def peer(model, labels=Y):
    return make_pipeline(StandardScaler(), model).fit(X[TRAIN], labels[TRAIN])


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_logistic_regression_equals_scikit_learn(l1_ratio):
    learner = Learner(penalty=10, l1_ratio=l1_ratio)
    theirs = peer(LogisticRegression(C=0.1, l1_ratio=l1_ratio, solver="saga", tol=1e-9, max_iter=5000))
    assert table.predict(learner, fitted(learner), X) == pytest.approx(theirs.predict_proba(X)[:, 1], abs=1e-5)


@pytest.mark.parametrize(
    ("learner", "model"),
    [
        (Learner(kind="svm", penalty=1), LinearSVC()),
        (Learner(kind="svm", penalty=1, kernel="rbf"), SVC()),
        (Learner(kind="tree"), DecisionTreeClassifier(max_depth=3, min_samples_leaf=5, random_state=0)),
        (Learner(kind="forest"), RandomForestClassifier(max_depth=5, min_samples_leaf=5, random_state=0)),
        (Learner(kind="boosting", trees=20), GradientBoostingClassifier(n_estimators=20, min_samples_leaf=5)),
    ],
    ids=lambda value: getattr(value, "label", ""),
)
def test_a_learner_is_at_most_two_hundredths_of_auc_behind_scikit_learn(learner, model):
    theirs = peer(model)
    ranks = theirs.decision_function(X[TEST]) if learner.kind == "svm" else theirs.predict_proba(X[TEST])[:, 1]
    ours = roc_auc_score(Y[TEST], table.predict(learner, fitted(learner), X[TEST]))
    assert ours > roc_auc_score(Y[TEST], ranks) - 0.02


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_svr_errs_about_as_much_as_scikit_learns(kernel):
    labels = (MARGIN + np.random.default_rng(2).normal(size=len(X))) / 10
    learner, spread = Learner(kind="svr", penalty=1, kernel=kernel), labels[TRAIN].std()
    theirs = spread * peer(SVR(kernel=kernel), labels / spread).predict(X[TEST])
    ours = table.predict(learner, fitted(learner, labels), X[TEST])
    assert np.abs(ours - labels[TEST]).mean() == pytest.approx(np.abs(theirs - labels[TEST]).mean(), rel=0.05)


@pytest.mark.parametrize("kind", ["logistic", "svm", "tree", "forest", "boosting"])
def test_under_noise_each_learner_keeps_to_its_plan_and_still_learns(kind, noisy_federation):
    learner, rows = Learner(kind=kind), list(zip(X[:1000], Y[:1000], strict=True))
    federation = noisy_federation(table.releases(learner, problem(True)), rows, sites=4)
    weights = table.fit(learner, problem(True), federation)
    assert len(weights) == table.weight_count(learner, 5)
    assert roc_auc_score(Y[1000:], table.predict(learner, weights, X[1000:])) > 0.65


@pytest.mark.parametrize("kind", ["logistic", "tree", "boosting"])
def test_adapting_moves_the_risk_towards_the_sites_own_rate(kind):
    learner = Learner(kind=kind, trees=3)
    weights = fitted(learner)
    adapted = table.adapt(learner, weights, problem(), LocalFederation.of([(x, 1.0) for x in X[:100]]))
    assert table.predict(learner, adapted, X).mean() > table.predict(learner, weights, X).mean() + 0.15


def test_selection_prefers_the_learner_that_can_follow_a_curve():
    learners = [Learner(), Learner(kind="tree")]
    rows = [(x, float(abs(x[2]) > 0.15)) for x in X[:300]]
    _, (straight, tree) = selection.choose(learners, problem(), 3, LocalFederation.of(rows))
    assert straight < 0.62
    assert tree > 0.9


def test_nearest_neighbours_equal_scikit_learn():
    expected = peer(KNeighborsClassifier()).predict_proba(X[TEST])[:, 1]
    assert neighbours.vote(X[TRAIN], Y[TRAIN], X[TEST]) == pytest.approx(expected)
