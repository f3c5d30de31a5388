import csv
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logit

from rtfed.federation.local import LocalFederation
from rtfed.federation.protocol import Total
from rtfed.federation.task import PredictionJob
from rtfed.privacy.release import Part
from rtfed.schema.scores import GAIN, UNTRAINED
from rtfed.studies.extraction import Case, Traits
from rtfed.studies.forecast import Forecaster, Trust, forecast
from rtfed.studies.registry import budget_of, changed, load_study, settings_of
from rtfed.tasks.adaptation.methods import agents, scoring
from rtfed.tasks.adaptation.methods.courses import stacked
from rtfed.tasks.adaptation.methods.nets import OUTCOMES, Nets
from rtfed.tasks.adaptation.task import TASK
from rtfed_sim.consortium import run_consortium


@pytest.fixture(autouse=True)
def few_episodes(monkeypatch):
    monkeypatch.setattr(agents, "EPISODES", 300)


def squared_errors(lungs, courses):
    """By patient: of the shared model, and of the chances that the docs give for the untrained one."""
    many = stacked(courses)
    usual = expit(logit([0.7, 0.17]) + [6, 4.5] * np.log(many.geud_gy[:, 3] / [75, 18]))
    errors = Nets.of(lungs.settings).errors(lungs.model.weights, many, lungs.model.scaling(7).recipe)[0]
    return (errors[:, 2, OUTCOMES] ** 2).mean(axis=1), ((usual - many.values[:, 2, OUTCOMES]) ** 2).mean(axis=1)


def test_the_gain_is_the_paired_difference_from_the_usual_chances(lungs):
    scores = TASK.score(lungs.model, LocalFederation.of([], lungs.known), lungs.settings)
    trained, untrained = squared_errors(lungs, lungs.known)
    assert [scores["brier"].value, scores[UNTRAINED].value] == pytest.approx([trained.mean(), untrained.mean()])
    for name, values in (("brier", trained), (GAIN, untrained - trained)):
        assert scores[name].value == pytest.approx(values.mean())
        assert scores[name].error == pytest.approx(values.std() / len(values) ** 0.5, rel=0.02)


def test_under_noise_the_stated_errors_are_the_spread_of_repeated_studies(lungs):
    paired, rng = scoring.paired(lungs.settings), np.random.default_rng(0)
    rows = np.array([paired.contribution(*pair) for pair in zip(*squared_errors(lungs, lungs.known), strict=True)])
    clipped = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1)
    totals = (Total(rng.choice(clipped, 150).sum(axis=0) + rng.normal(0, 2.5, 5), 2.5) for _ in range(600))
    studies = [paired.scores(total) for total in totals]
    exact = paired.scores(Total(rows.sum(axis=0)))
    for name, forecast_error in zip(("brier", GAIN), paired.expected_errors(150, 2.5), strict=True):
        values, errors = np.transpose([(study[name].value, study[name].error) for study in studies])
        assert [errors.mean(), forecast_error] == pytest.approx([values.std()] * 2, rel=0.15)
        assert values.mean() == pytest.approx(exact[name].value, abs=0.4 * values.std())


@pytest.mark.parametrize("seed", range(3))
def test_three_sites_of_four_give_about_the_untrained_model(lungs, seed):
    study = changed(load_study("adaptation"), settings={"dqn_steps": 20}).among(3)
    traits = Traits(marks=frozenset(), target_cc=None)
    cases = [Case(str(number), course, traits) for number, course in enumerate(lungs.training[seed::50])]
    sites = {f"site-{turn}": {Part.TRAINING: cases[turn::3]} for turn in range(3)}
    settings = settings_of(study)
    model = run_consortium(study, budget_of(study), sites, lambda federation: TASK.fit(federation, settings), seed)
    gain = TASK.score_briefly(model, LocalFederation.of([], lungs.known), settings)[GAIN]
    assert gain.value > -0.001


def test_a_site_builds_on_a_good_shared_model_and_keeps_its_own_beside_a_worthless_one(lungs):
    settings, local = lungs.settings_with(dqn_steps=20), LocalFederation.of(lungs.training[:30], lungs.known)
    alone = TASK.alone(local, settings)
    adapted = TASK.adapted(lungs.model, alone, local, settings)
    of_alone, of_adapted = (TASK.score_briefly(model, local, settings)["brier"].value for model in (alone, adapted))
    assert of_adapted < of_alone - 0.005
    for worth in (np.array([5.0]), np.zeros(0)):
        assert TASK.adapted(replace(lungs.model, worth=worth), alone, local, settings) is alone


@pytest.mark.parametrize("report", [TASK.validate, TASK.evaluate], ids=["study", "evaluation"])
def test_exact_sums_report_nothing_of_fewer_than_five_patients(lungs, report):
    def both(count):
        held_out = LocalFederation.of([], lungs.known[:count])
        return TASK.score(lungs.model, held_out, lungs.settings), report(lungs.model, held_out, lungs.settings)

    assert both(4)[1] == {}
    scored, reported = both(12)
    small = {name for name in scored if name.startswith("verdict") and 0 < round(12 * scored[name].value) < 5}
    assert small
    assert not small & reported.keys()
    assert reported["brier"] == scored["brier"]


def test_a_model_without_evidence_gives_chances_but_neither_a_dose_nor_rewards(lungs, tmp_path):
    patients = [(p, TASK.features(p, lungs.settings, labelled=False)) for p in lungs.patients[:2]]
    for advises in (True, False):
        TASK.predict(PredictionJob(lungs.model, lungs.settings, patients, tmp_path, advises=advises))
        doses, curves = (
            list(csv.DictReader((tmp_path / name).read_text().splitlines())) for name in TASK.prediction_files
        )
        assert any(row["prediction"] for row in doses) == advises
        assert any(float(row["expected_reward"]) or int(row["qualifies"]) for row in curves) == advises
        assert all(0 <= float(row["risk"]) <= 1 for row in curves)


def test_the_forecast_rises_with_the_patients_and_with_trust():
    study = load_study("adaptation")
    small, large = ({item.id: item for item in forecast(study, [size] * 4)} for size in (10, 2000))
    assert not any(item.answers for item in small.values())
    assert all(item.answers for item in large.values())
    needed = [small[trust].patients_needed for trust in Trust]
    assert needed == sorted(needed, reverse=True)
    assert Forecaster(study, 4, hopeful=True).patients_needed() < needed[0] / 2
