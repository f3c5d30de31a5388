"""The LKB model, against SciPy's fit of the textbook formula on the patients' voxels."""

from functools import cache

import numpy as np
import pytest
from scipy.optimize import brentq, minimize
from scipy.special import log_ndtr, ndtr

from rtfed.dosimetry.grid import Grid, Volume
from rtfed.errors import InputError
from rtfed.federation.local import LocalFederation
from rtfed.learners.lkb_profile import FINDINGS, is_poorly_identified
from rtfed.learners.problem import Footing
from rtfed.schema.documents import validated
from rtfed.schema.patient import Imaging, Patient, Structure, VoxelRegion
from rtfed.tabular.models import problem_of
from rtfed.tabular.rows import row_of
from rtfed.tasks.outcome.model import classifiers
from rtfed.tasks.outcome.settings import Settings

RNG, COUNT, VOXELS = np.random.default_rng(0), 400, 40
WIDTHS = np.exp(RNG.uniform(-2.5, 0.3, (COUNT, 1)))
DOSES_GY = RNG.uniform(40, 70, (COUNT, 1)) * (0.05 + 0.95 * np.exp(-((np.linspace(0, 1, VOXELS) / WIDTHS) ** 2)))
EVENT = {"dry": {"type": "yes-no", "outcome": True}}


def probits(td50_gy, m, n, doses_gy=DOSES_GY):
    return ((doses_gy ** (1 / n)).mean(axis=1) ** n - td50_gy) / (m * td50_gy)


Y = (RNG.random(COUNT) < ndtr(probits(38, 0.2, 0.4))).astype(float)


def settings_with(*models, **columns):
    return validated(Settings, {"table": {"columns": EVENT | columns}, "models": models}, "[settings]")


def rows_of(settings, doses_gy=DOSES_GY, events=Y):
    grid, organ = (
        Grid((1, 1, VOXELS), (5.0, 5.0, 5.0)),
        Structure("Parotid_L", "Parotid_L", VoxelRegion(np.arange(VOXELS))),
    )
    return [
        row_of(Patient("p", Imaging(grid, (organ,), dose=Volume(grid, dose[None, None])), {"dry": event}), settings)
        for dose, event in zip(doses_gy, events.tolist(), strict=True)
    ]


@cache
def with_n_fitted():
    settings = settings_with({"lkb": "Parotid_L"})
    return classifiers(settings)[0], rows_of(settings)


def exact(method, rows):
    fit = method.fit(problem_of(method, noisy=False), LocalFederation.of(rows), findings=True)
    return fit, FINDINGS.unpack(fit.choice)


def by_scipy(start, fixed=()):
    """Each parameter that is not `fixed`, with the ends of its profile-likelihood interval."""

    def least(logs, held):
        free = [place for place in range(3) if place not in held]

        def loss(values):
            trial = logs.copy()
            trial[free] = values
            return -log_ndtr((2 * Y - 1) * probits(*np.exp(trial))).sum()

        found = minimize(loss, logs[free], bounds=[(value - 1, value + 1) for value in logs[free]], tol=1e-12)
        best = logs.copy()
        best[free] = found.x
        return found.fun, best

    lowest, best = least(np.log(start), fixed)

    def end(place, reach):
        def excess(move):
            return 2 * (least(best + move * np.eye(3)[place], (*fixed, place))[0] - lowest) - 3.8415

        return best[place] + brentq(excess, 0, reach, xtol=1e-4)

    return np.exp([[best[place], end(place, -1), end(place, 1)] for place in range(3) if place not in fixed])


def test_the_three_parameters_their_intervals_and_the_risks_are_those_of_scipy_on_the_voxels():
    method, rows = with_n_fitted()
    fit, found = exact(method, rows)
    theirs = by_scipy([38, 0.2, 0.4])
    assert np.array([found.td50_gy, found.m, found.n]) == pytest.approx(theirs, rel=0.005)
    x = np.array([method.example(row)[0] for row in rows])
    assert method.predict(fit.weights, x) == pytest.approx(ndtr(probits(*theirs[:, 0])), abs=0.002)
    assert not is_poorly_identified(*found.n[1:])


def test_with_n_fixed_td50_and_m_are_those_of_scipy():
    settings = settings_with({"lkb": {"dose": "Parotid_L", "n": 0.7}})
    _, found = exact(classifiers(settings)[0], rows_of(settings))
    assert np.array([found.td50_gy, found.m]) == pytest.approx(by_scipy([33, 0.3, 0.7], fixed=(2,)), rel=1e-3)


def test_dvhs_of_one_shape_leave_n_open_and_widen_the_interval_of_td50():
    settings = settings_with({"lkb": "Parotid_L"})
    doses_gy = DOSES_GY[:150, :1] * np.linspace(0.2, 1, VOXELS)
    events = (np.random.default_rng(1).random(150) < ndtr(probits(38, 0.2, 0.4, doses_gy))).astype(float)
    _, found = exact(classifiers(settings)[0], rows_of(settings, doses_gy, events))
    assert found.n[1:].tolist() == pytest.approx([0.02, 2])
    assert found.td50_gy[1] < 33 and found.td50_gy[2] > 50  # The same curve in the mean dose, and near the maximum.


@pytest.mark.parametrize("events", [np.zeros(60), np.arange(60) < 4, np.ones(60), "falling", "parted"], ids=range(5))
def test_patients_who_fix_no_curve_give_no_parameters_and_a_risk_that_does_not_fall(events):
    settings, probit = settings_with({"lkb": {"dose": "Parotid_L", "n": 0.4}}), probits(38, 0.2, 0.4)[:60]
    if isinstance(events, str):
        events = probit > 0 if events == "parted" else 1 - Y[:60]
    method, rows = classifiers(settings)[0], rows_of(settings, DOSES_GY[:60], events.astype(float))
    fit, _ = exact(method, rows)
    assert np.isnan(fit.choice).all()
    assert (np.diff(method.predict(fit.weights, np.linspace(-0.6, 0, 5)[:, None])) > 0).all()


def test_as_the_noise_vanishes_the_private_parameters_become_the_exact_ones(noisy_federation):
    method, rows = with_n_fitted()
    problem = problem_of(method, noisy=True)
    federation = noisy_federation(method.releases(problem, findings=True), rows, sites=1e-6)
    private, (_, found) = FINDINGS.unpack(method.fit(problem, federation, findings=True).choice), exact(method, rows)
    for name in ("td50_gy", "m", "n"):
        assert getattr(private, name) == pytest.approx(getattr(found, name), rel=0.06)


def test_a_small_site_gains_from_the_shared_model():
    method, rows = with_n_fitted()
    (shared, _), problem = exact(method, rows[60:]), problem_of(method, noisy=False)
    x, truth, errors = np.array([method.example(row)[0] for row in rows]), ndtr(probits(38, 0.2, 0.4)), []
    for site in map(LocalFederation.of, (rows[:20], rows[20:40], rows[40:60])):
        alone = method.alone(problem, site, findings=False).weights
        adapted = method.adapted(shared.weights, Footing.of(shared.footing), alone, problem, site)
        errors.append([np.abs(method.predict(weights, x) - truth).mean() for weights in (alone, adapted)])
    alone, adapted = np.mean(errors, axis=0)
    assert adapted < 0.8 * alone < 0.15


def test_the_columns_of_an_lkb_model_are_no_other_models_predictors_and_may_be_in_eqd2():
    lkb = {"dose": "Lungs", "n": 1.0, "alpha_beta_gy": 3.0}
    settings = settings_with({"lkb": lkb}, {}, smoker={"type": "yes-no"})
    assert [[item.column for item in one.inputs] for one in settings.endpoints] == [["Lungs:mean EQD2(3)"], ["smoker"]]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"lkb": "Lungs", "predictors": ["age"]}, "one organ's dose alone"),
        ({"lkb": "age"}, 'with a unit such as "Gy"'),
        ({"lkb": {"dose": "Lungs:mean", "n": 1.0}}, "n and alpha_beta_gy do not apply"),
        ({"lkb": "mld"}, "may not be missing"),
        ({"lkb": "Lungs:volume"}, 'with a unit such as "cc"'),
    ],
)
def test_what_is_no_lkb_model_is_refused(model, message):
    age, mld = (
        {"type": "number", "range": [0, 99]},
        {"type": "number", "unit": "Gy", "range": [0, 40], "optional": True},
    )
    with pytest.raises(InputError, match=message):
        settings_with(model, age=age, mld=mld)
