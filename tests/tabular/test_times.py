"""Competing events, the end of follow-up, and a hazard model's validation, against other tools on the pooled rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from lifelines import CoxPHFitter, KaplanMeierFitter
from scipy.integrate import cumulative_trapezoid

from rtfed.errors import InputError
from rtfed.federation.local import LocalFederation
from rtfed.federation.task import PredictionJob
from rtfed.schema.patient import Patient
from rtfed.schema.scores import points_of
from rtfed.scores.decision import OVER_NONE
from rtfed.scores.kaplan_meier import YEAR_DAYS
from rtfed.studies.registry import changed, load_study, load_task, settings_of
from rtfed.tabular.models import with_weights
from rtfed.tasks.survival.methods.validation import at_time

TASK = load_task("survival")
COLUMNS = {
    "age": {"type": "number", "range": [0, 100]},
    "dose": {"type": "number", "range": [20, 80]},
    "days": {"type": "number", "unit": "days", "range": [0, 9000], "outcome": True},
    "status": {"type": "category", "levels": ["dead", "well", "relapse"], "outcome": True},
    "relapsed": {"type": "yes-no", "outcome": True},
    "dead": {"type": "yes-no", "outcome": True},
}
BY_LEVELS = {"event": "status", "level": "relapse", "competing": "dead"}
BY_COLUMNS = {"event": "relapsed", "competing": ["dead"]}
ALONE = {"event": "relapsed"}


def hazards(frame):
    """The true ones a day, of relapse and of death."""
    age, dose = frame.age.to_numpy() - 60, frame.dose.to_numpy() - 55
    return np.exp([0.02 * age - 0.08 * dose, 0.06 * age + 0.03 * dose]) / [[1500], [2200]]


def cohort(count, seed, *, longest_days=3400, strength=1.0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"age": rng.uniform(30, 90, count), "dose": rng.uniform(40, 70, count)})
    rates = hazards(frame) ** strength / np.array([[1500], [2200]]) ** (1 - strength)
    times = np.vstack([rng.uniform(100, longest_days, count), rng.exponential(1 / rates)])
    frame["days"], frame["status"] = times.min(axis=0), np.array(["well", "relapse", "dead"])[times.argmin(axis=0)]
    frame["relapsed"] = 1.0 * (frame.status == "relapse")
    frame["dead"] = 1.0 * ((frame.status == "dead") | (frame.relapsed * rng.random(count) > 0.5))
    return frame


def settings_for(model, *, privacy="none", **settings):
    settings = {"models": [model], **settings}
    return settings_of(changed(load_study("survival"), privacy=privacy, table={"columns": COLUMNS}, settings=settings))


def rows_of(frame, settings):
    return [TASK.features(Patient("p", None, row), settings, labelled=True) for row in frame.to_dict("records")]


def fitted(frame, settings):
    return TASK.fit(LocalFederation.of(rows_of(frame, settings)), settings)


def predicted(model, frame, settings):
    return [TASK.prediction(model, Patient("p"), row, settings) for row in rows_of(frame, settings)]


@pytest.mark.parametrize("model", [BY_LEVELS, BY_COLUMNS], ids=["levels", "columns"])
def test_each_causes_log_hazard_ratios_and_errors_are_within_1_percent_of_cox(model):
    frame = cohort(400, 1)
    found = fitted(frame, settings_for(model))
    for ratios, cause in ((found.ratios[0], "relapse"), (found.competing_ratios[0], "dead")):
        cox = CoxPHFitter().fit(frame[["age", "dose", "days"]].assign(event=frame.status == cause), "days", "event")
        assert ratios / [[50], [30]] == pytest.approx(cox.summary[["coef", "se(coef)"]].to_numpy(), rel=0.01)


def test_absolute_risks_are_within_0_01_of_those_from_two_cox_models():
    frame, settings = cohort(400, 2), settings_for(BY_LEVELS | {"penalty": 0}, intervals=60)
    days = np.arange(0, 1827.0)
    cumulative = [
        CoxPHFitter()
        .fit(frame[["age", "dose", "days"]].assign(event=frame.status == cause), "days", "event")
        .predict_cumulative_hazard(frame[:3], times=days)
        .to_numpy()
        for cause in ("relapse", "dead")
    ]
    free = np.exp(-sum(cumulative))
    risks = [cumulative_trapezoid(free, one, axis=0, initial=0) for one in cumulative]
    for place, found in enumerate(predicted(fitted(frame, settings), frame[:3], settings)):
        assert list(found.incidence) == ["status: relapse", "status: dead"]
        for ours, theirs in zip(found.incidence.values(), risks, strict=True):
            assert ours[[12, 24, 60]] == pytest.approx(theirs[[365, 730, 1826], place], abs=0.01)
        assert found.probability + sum(found.incidence.values()) == pytest.approx(1)
        assert found.mean_days == pytest.approx(free[:, place].sum(), rel=0.01)


def absolute_risk_by_the_tables(runs, dose):
    """(patient, cause), by five years, as the report's text has it."""
    baseline = runs.result("baseline-survival").set_index("years").loc[:5]
    equations = [runs.result(name).coefficient for name in ("coefficients", "competing-coefficients")]
    ratios = np.exp([intercept + slope * dose for intercept, slope in equations]).T
    rises = ratios[:, None] * np.diff(-np.log(baseline.to_numpy()), axis=0, prepend=0)
    falls = -np.diff(np.exp(-rises.sum(axis=2).cumsum(axis=1)), prepend=1)
    return (falls[..., None] * rises / rises.sum(axis=2, keepdims=True).clip(1e-300)).sum(axis=1)


def test_a_report_gives_the_cumulative_incidence_and_predict_the_absolute_risk(runs):
    """Nobody is censored, so the incidence is a plain share."""
    frame = cohort(300, 3, longest_days=1e9).assign(centre=["a", "b", "c"] * 100)
    frame = frame.assign(patient_id=frame.index, status=frame.status.map({"relapse": 1, "dead": 2}))
    frame.loc[frame.days > 4000, ["days", "status"]] = 4000, 0
    columns = """[table.columns]
    dose = { type = "number", range = [20, 80] }
    days = { type = "number", unit = "days", range = [0, 5000], outcome = true }
    status = { type = "category", levels = [0, 1, 2], outcome = true }"""
    study = runs.study("survival", "final_fit = true\nmodels = [{ level = 1, competing = 2 }]", columns)
    runs.simulate(study, frame, "--arms", "pooled")
    shares = [
        100 * np.mean((frame.status == code) & (frame.days <= y * YEAR_DAYS)) for code in (1, 2) for y in (1, 2, 5)
    ]
    assert runs.result("model-incidence-pooled").Estimate.tolist() == pytest.approx(shares, abs=0.06)
    risks = runs.predict("pooled", frame)["predictions"]
    by_hand = absolute_risk_by_the_tables(runs, frame.dose.to_numpy())
    assert risks[["risk_5y", "competing_risk_5y"]].to_numpy() == pytest.approx(by_hand, abs=1e-6)
    assert 100 * risks[["risk_5y", "competing_risk_5y"]].mean().to_numpy() == pytest.approx(shares[2::3], abs=1)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"event": "status"}, "level must say which of dead, well, relapse is the event"),
        ({"event": "status", "level": "relapse"}, "left are: dead, well"),
        (BY_LEVELS | {"competing": ["relapse"]}, "both the event and a competing one"),
        (BY_LEVELS | {"competing": ["died"]}, '"died" is not one of dead, well, relapse'),
        (ALONE | {"level": "relapse"}, "level belongs to an event that is a category"),
        (ALONE | {"competing": ["relapsed"]}, "competing must name another yes-no column"),
        (BY_COLUMNS | {"method": "svr"}, 'competing belongs to the method "hazard"'),
    ],
)
def test_a_study_that_leaves_the_meaning_of_a_status_open_is_refused(model, message):
    with pytest.raises(InputError, match=message):
        settings_for(model)


@pytest.mark.parametrize("privacy", ["none", "private"])
def test_nothing_is_predicted_past_the_follow_up(privacy, tmp_path):
    frame, settings = cohort(300, 4, longest_days=2.8 * YEAR_DAYS), settings_for(ALONE | {"steps": 5}, privacy=privacy)
    model = fitted(frame, settings)
    (found,) = predicted(model, frame[:1], settings)
    assert 2 * YEAR_DAYS <= found.days[-1] <= np.sort(frame.days)[-5]
    assert found.mean_until_days == 2 * YEAR_DAYS
    assert found.mean_days == pytest.approx(np.trapezoid(found.probability[:25], found.days[:25]), rel=0.002)
    blocks = TASK.predict(PredictionJob(model, settings, [(Patient("p"), rows_of(frame[:1], settings)[0])], tmp_path))
    written = pd.read_csv(tmp_path / "predictions.csv").iloc[0]
    assert np.isnan(written.survival_5y)
    assert (written.survival_2y, written.mean_up_to_years) == pytest.approx((found.probability[24], 2))
    assert "no figure at 5 years" in blocks[0].text
    scores = TASK.evaluate(model, LocalFederation.of(held_out=rows_of(cohort(300, 5), settings)), settings)
    assert [name for name in scores if name.endswith("y") and "auc" in name] == ["auc_at_1y", "auc_at_2y"]
    assert [point is not None for point in scores["patients/all"].curve] == [True, True, False]


@pytest.fixture(scope="module", params=[ALONE, BY_LEVELS], ids=["one event", "competing"])
def validated(request):
    """A model from one cohort, scored on another in which the predictors matter less."""
    settings, frame = settings_for(request.param, at_years=2), cohort(700, 7, strength=0.7)
    model, rows = fitted(cohort(300, 6), settings), rows_of(frame, settings)
    ((method, weights),) = with_weights(TASK.methods(settings), model.weights)
    hazard, x = method.regression, np.array([row.x[method.endpoint.places] for row in rows])
    main = hazard.causes(weights)[0]
    frame["log_ratio"] = (x - main.centre) / main.spread @ main.coefficients
    frame["risk"] = hazard.incidence(weights, x, np.array([2 * YEAR_DAYS]))[0, :, 0]
    frame["risk_5y"] = hazard.incidence(weights, x, np.array([5 * YEAR_DAYS]))[0, :, 0]
    last_days = hazard.followed_days(weights)
    baseline = np.interp(
        frame.days.clip(upper=last_days), hazard.intervals.edges_days, np.append(0, main.baseline.cumsum())
    )
    frame["expected"], frame["event"] = baseline * np.exp(frame.log_ratio), frame.relapsed * (frame.days <= last_days)
    frame["censored"] = frame.status == "well" if hazard.competes else frame.relapsed == 0
    return frame, TASK.evaluate(model, LocalFederation.of(held_out=rows), settings)


def test_calibration_is_within_0_001_of_poisson_regressions(validated):
    frame, scores = validated
    offset, poisson = np.log(frame.expected), sm.families.Poisson()
    large = sm.GLM(frame.event, np.ones(len(frame)), poisson, offset=offset).fit()
    slope = sm.GLM(frame.event, sm.add_constant(frame.log_ratio), poisson, offset=offset - frame.log_ratio).fit()
    for name, fit in (("calibration_intercept", large), ("calibration_slope", slope)):
        assert (scores[name].value, scores[name].error) == pytest.approx(
            (fit.params.iloc[-1], fit.bse.iloc[-1]), abs=1e-3
        )
    assert scores["observed_over_expected"].value == pytest.approx(frame.event.sum() / frame.expected.sum())


def weighted(frame, days=2 * YEAR_DAYS):
    """Each patient's weight as a case, and as a control."""
    followed = KaplanMeierFitter().fit(frame.days, frame.censored).predict(np.minimum(frame.days, days)).to_numpy()
    is_case, is_lost = (frame.relapsed == 1) & (frame.days <= days), frame.censored & (frame.days <= days)
    return (is_case / followed).to_numpy(), ((~is_case & ~is_lost) / followed).to_numpy()


def test_the_auc_at_a_time_is_within_0_002_of_the_weighted_pairs_and_has_their_error(validated):
    def auc(frame):
        cases, controls = weighted(frame)
        risk = frame.risk.to_numpy()
        return cases @ (np.sign(risk[:, None] - risk) + 1) @ controls / (2 * cases.sum() * controls.sum())

    frame, scores = validated
    assert scores["auc_at_2y"].value == pytest.approx(auc(frame), abs=0.002)
    resampled = [auc(frame.sample(frac=1, replace=True, random_state=seed, ignore_index=True)) for seed in range(40)]
    assert scores["auc_at_2y"].error == pytest.approx(np.std(resampled), rel=0.25)


def test_the_calibration_table_is_within_0_002_of_the_mean_risk_and_the_weighted_share(validated):
    frame, scores = validated
    *_, point = scores["patients/all"].curve
    assert 1 - point.x == pytest.approx(frame.risk_5y.mean())
    assert 1 - point.y == pytest.approx(weighted(frame, 5 * YEAR_DAYS)[0].mean(), abs=0.002)


def test_net_benefit_is_within_0_002_of_the_weighted_patients(validated):
    frame, scores = validated
    (cases, controls), points = weighted(frame), points_of(scores, at_time(OVER_NONE, 2))
    theirs = [np.mean((frame.risk >= at.x) * (cases - controls * at.x / (1 - at.x))) for at in points]
    assert len(points) > 8
    assert [point.y for point in points] == pytest.approx(theirs, abs=0.002)


def test_the_c_index_is_within_0_002_of_the_pairs_in_which_a_competing_event_comes_last(validated):
    frame, scores = validated
    days, risk = np.where(frame.censored | (frame.relapsed == 1), frame.days, np.inf), frame.risk.to_numpy()
    pairs = (frame.relapsed == 1).to_numpy()[:, None] & (days[:, None] < days)
    assert scores["c_index"].value == pytest.approx((pairs & (risk[:, None] > risk)).sum() / pairs.sum(), abs=0.002)


@pytest.mark.parametrize("model", [ALONE, BY_LEVELS], ids=["one event", "competing"])
def test_a_handful_of_patients_gives_no_validation(model):
    settings, frame = settings_for(model), cohort(200, 8)
    few = LocalFederation.of(held_out=rows_of(frame[frame.relapsed.cumsum() < 5], settings))
    assert not TASK.evaluate(fitted(frame, settings), few, settings)


EQUATION = {"coefficients": {"age": 0.03, "dose": -0.05}, "baseline_survival": [[1, 0.7], [2, 0.45], [3, 0.4]]}


def test_a_published_equation_predicts_and_is_scored_as_it_was_typed():
    frame, settings = cohort(200, 9), settings_for(ALONE | {"equation": EQUATION})
    model, ratios = fitted(frame, settings), np.exp(0.03 * frame.age - 0.05 * frame.dose)
    (found,) = predicted(model, frame[:1], settings)
    assert found.probability[[12, 24, -1]] == pytest.approx(np.array([0.7, 0.45, 0.4]) ** ratios[0], abs=1e-9)
    assert found.mean_until_days == 2 * YEAR_DAYS
    expected = ratios * np.interp(frame.days / YEAR_DAYS, [0, 1, 2, 3], -np.log([1, 0.7, 0.45, 0.4]))
    observed = frame.relapsed[frame.days <= 3 * YEAR_DAYS].sum()
    scores = TASK.validate(model, LocalFederation.of(rows_of(frame, settings)), settings)
    assert scores["observed_over_expected"].value == pytest.approx(observed / expected.sum())


def test_a_recalibrated_equation_is_within_0_01_of_cox_on_its_linear_predictor():
    frame, settings = cohort(400, 10), settings_for(ALONE | {"equation": EQUATION, "recalibrate": True}, intervals=60)
    frame["published"] = 0.03 * frame.age - 0.05 * frame.dose
    cox = CoxPHFitter().fit(frame[["published", "days", "relapsed"]], "days", "relapsed")
    theirs = cox.predict_survival_function(frame[:5], times=[2 * YEAR_DAYS]).to_numpy()[0]
    ours = [found.probability[24] for found in predicted(fitted(frame, settings), frame[:5], settings)]
    assert ours == pytest.approx(theirs, abs=0.01)


@pytest.mark.parametrize("model", [BY_LEVELS, BY_COLUMNS], ids=["levels", "columns"])
def test_generated_patients_have_each_kind_of_ending(model):
    settings = settings_for(model)
    rows = [TASK.features(record.load(), settings, labelled=True) for record in TASK.demo(settings, 0)[:50]]
    assert set(map(settings.endings[0].kind, rows)) == {0, 1, 2}


def test_a_model_of_chance_alone_has_a_wider_interval_in_its_own_study_than_in_an_evaluation():
    """Without any signal, leaving each patient out doubles the variance."""
    frame, settings = cohort(200, 11, strength=0), settings_for(ALONE)
    model, rows = fitted(frame, settings), rows_of(frame, settings)
    own = TASK.validate(model, LocalFederation.of(rows), settings)["c_index"]
    other = TASK.evaluate(model, LocalFederation.of(held_out=rows), settings)["c_index"]
    assert own.error / other.error == pytest.approx(2**0.5, rel=0.15)
