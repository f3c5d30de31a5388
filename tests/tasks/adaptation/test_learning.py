from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from rtfed.federation.local import LocalFederation
from rtfed.tasks.adaptation import demo
from rtfed.tasks.adaptation.methods import fitting, gan, population, scaling
from rtfed.tasks.adaptation.methods.blankets import blanket
from rtfed.tasks.adaptation.methods.courses import stacked
from rtfed.tasks.adaptation.methods.environment import expected_reward
from rtfed.tasks.adaptation.methods.nets import OUTCOMES, Nets, Perceptron
from rtfed.tasks.adaptation.methods.scoring import TRUTH, verdict
from rtfed.tasks.adaptation.settings import PAPER_MARKERS
from rtfed.tasks.adaptation.task import TASK


def slope(loss, weights, direction):
    return (loss(weights + 1e-6 * direction) - loss(weights - 1e-6 * direction)) / 2e-6


def test_the_nets_gradient_is_that_of_their_loss(lungs):
    nets, course, recipe = Nets.of(lungs.settings), lungs.training[0], lungs.model.scaling(7).recipe
    inputs, targets, known = nets.data(course, recipe)

    def loss(weights):
        outputs = nets.forward(nets.row.unpack(weights), inputs)[0]
        losses = (outputs - targets) ** 2 / 2
        losses[:, OUTCOMES] = (np.logaddexp(0, outputs) - targets * outputs)[:, OUTCOMES]
        return (losses * known).sum()

    weights, direction = np.random.default_rng(0).normal(0, 0.05, (2, *nets.shape))
    gradient = nets.gradient(weights, inputs, targets, known)
    assert (gradient * direction).sum() == pytest.approx(slope(loss, weights, direction))


def test_clipping_shortens_a_gradient_but_not_its_errors_of_the_outcomes(lungs):
    settings, model = lungs.settings_with("private"), lungs.model
    nets, recipe = Nets.of(settings), model.scaling(7).recipe
    parameters = np.concatenate([model.weights.ravel(), recipe.ravel(), 30 * np.eye(14).ravel()])
    gradient = np.zeros(nets.shape)
    gradient[nets.used > 0] = fitting.releases(settings)[0].function(lungs.training[0], parameters)
    assert np.linalg.norm(gradient) == pytest.approx(settings.clip)
    errors = nets.errors(model.weights, lungs.training[0], recipe)[0]
    assert gradient[OUTCOMES, nets.inputs - 1] == pytest.approx(errors[2, OUTCOMES])


def test_the_perceptrons_gradient_is_that_of_its_loss_and_clips_row_by_row():
    net, rng = Perceptron(3, 5, 4, 2), np.random.default_rng(0)
    (weights, direction), rows = rng.normal(size=(2, net.layout.size)), rng.normal(size=(6, 3))

    def gradient(rows, clip=None):
        return net.backward(weights, net.forward(weights, rows)[1], net(weights, rows), clip=clip)[0]

    assert gradient(rows) @ direction == pytest.approx(
        slope(lambda w: (net(w, rows) ** 2).sum() / 2, weights, direction)
    )
    each = [gradient(row[None]) for row in rows]
    assert gradient(rows, clip=0.1) == pytest.approx(sum(0.1 * row / np.linalg.norm(row) for row in each))


@pytest.mark.parametrize("kind", ["cure", "control"])
def test_the_expected_reward_is_the_mean_of_the_papers_reward(lungs, kind):
    risks = expit(logit(0.14) + 0.5 * norm.ppf((np.arange(4000) + 0.5) / 4000))
    found = expected_reward(lungs.settings_with(reward=kind), logit([0.8, 0.14]), np.array(0.5))
    benefit = 0.8 * (1 - risks) if kind == "cure" else 0.8**0.5 * (1 - 0.8 * risks)
    assert found == pytest.approx(np.mean(benefit * (1 + np.sign(0.172 - risks)) / 2), abs=0.003)


@pytest.mark.parametrize("limit", [0.08, 0.172, 0.3])
def test_the_true_reward_is_nothing_past_the_studys_own_risk_limit(lungs, limit):
    settings = lungs.settings_with(risk_limit=limit, score_by="truth")
    courses = lungs.courses(record.load() for record in demo.sites(settings, 1, scored=150).scored)
    scores = TASK.score(lungs.model, LocalFederation.of([], courses), settings)
    truth = TRUTH.unpack(np.array([course.truth for course in courses]))
    at_protocol = range(len(courses)), np.rint(10 * truth.baselines_gy[:, 0] - 10).astype(int)
    control, risk = truth.control[at_protocol], truth.risk[at_protocol]
    assert scores["reward/protocol"].value == pytest.approx(np.mean(control * (1 - risk) * (risk < limit)))


def test_the_informed_policy_gives_more_under_a_higher_risk_limit(lungs):
    def informed_gy(limit):
        records = demo.sites(lungs.settings_with(risk_limit=limit), 1, scored=30).scored
        return np.mean([TRUTH.unpack(record.load().truth).baselines_gy[2] for record in records])

    assert informed_gy(0.08) < informed_gy(0.172) < informed_gy(0.3)


@pytest.mark.parametrize("total_gy", [[58, 68], [80, 95], [20, 30]], ids=["lower", "higher", "out of reach"])
def test_the_best_policies_keep_to_the_studys_own_range_of_the_total_dose(lungs, total_gy):
    settings = lungs.settings_with(total_gy=total_gy, score_by="truth")
    for course in lungs.courses(record.load() for record in demo.sites(settings, 1, scored=12).scored):
        scores = TASK.score(lungs.model, LocalFederation.of([], [course]), settings)
        least_gy, most_gy = np.maximum(np.array(total_gy) / 10 - 2 * course.dose_gy[0], 1)
        for policy in ("informed", "clairvoyant", "fixed"):
            assert least_gy - 1e-6 <= scores[f"dose_gy/{policy}"].value <= most_gy + 1e-6, policy


def test_the_policy_beats_the_fixed_dose_and_the_protocol_and_is_safer_than_the_protocol(lungs):
    scores = TASK.score(lungs.model, LocalFederation.of([], lungs.known), lungs.settings_with(score_by="truth"))
    value = {name: score.value for name, score in scores.items()}
    assert value["reward/informed"] > value["true_reward"] > max(value["reward/fixed"], value["reward/protocol"])
    assert value["over_limit/recommended"] < value["over_limit/protocol"]
    assert value["dqn_to_search_gy"] < 0.2


def test_no_patient_who_is_trained_on_carries_a_truth(lungs):
    sites = TASK.demo_sites(lungs.settings, 0)
    first = [records[0].load() for records in sites.training.values()]
    assert [len(course.truth) for course in lungs.courses(first)] == [0] * 4
    assert [len(course.truth) for course in lungs.courses([sites.scored[0].load()])] == [TRUTH.size]


def test_with_shuffled_outcomes_the_markers_predict_at_chance(lungs):
    def with_outcomes_of(patient, other):
        outcomes = {name: other.rows[-1][name] for name in ("local_control", "pneumonitis")}
        return replace(patient, rows=(*patient.rows[:-1], patient.rows[-1] | outcomes))

    def aucs(model, courses):
        held_out = stacked(courses)
        markers_part = model.outlook(held_out, lungs.settings).observation[:, :2]
        return np.array([*map(roc_auc_score, held_out.values[:, 2, OUTCOMES].T, markers_part.T)])

    others = np.random.default_rng(0).permutation(lungs.patients)
    shuffled = lungs.courses(map(with_outcomes_of, lungs.patients, others))
    model = TASK.fit(LocalFederation.of(shuffled[:150]), lungs.settings_with(dqn_steps=20))
    assert aucs(model, shuffled[150:]) == pytest.approx(0.5, abs=0.1)
    assert (aucs(lungs.model, lungs.known) > 0.62).all()


def test_scales_are_found_whatever_a_markers_unit(lungs):
    rng = np.random.default_rng(0)
    medians, spreads = (20.0, 5e5), (0.1, 1.5)

    def remeasured(patient):
        values = dict(zip(("il4", "il15"), medians * np.exp(rng.normal(0, spreads)), strict=True))
        return replace(patient, rows=tuple(row | values for row in patient.rows))

    courses = lungs.courses(map(remeasured, lungs.patients[:300]))
    scales = scaling.fit(LocalFederation.of(courses), lungs.settings_with(scaling_steps=10), len(courses))
    assert (np.abs(scales.centre[[5, 7]] - np.arcsinh(medians)) < 0.2 * np.array(spreads)).all()
    assert scales.scale[[5, 7]] == pytest.approx(spreads, rel=0.15)


def test_a_blanket_holds_parents_children_and_their_other_parents():
    grandparent, parent, target, spouse, child, stranger = np.random.default_rng(0).normal(size=(6, 3000))
    parent += grandparent
    target += parent
    child += target + spouse
    covariance = np.cov([grandparent, parent, spouse, child, stranger, target])
    assert sorted(blanket(covariance, 3000, [[row] for row in range(5)], [5])) == [1, 2, 3]


def test_selection_finds_the_true_markers_among_fifty_irrelevant_columns(lungs):
    irrelevant = [f"noise_{number}" for number in range(50)]
    settings = lungs.settings.model_copy(update={"markers": (), "candidates": (*irrelevant, *PAPER_MARKERS)})
    courses = lungs.courses(lungs.simulate(settings), settings)
    federation, count = LocalFederation.of(courses), len(courses)
    chosen = population.fit(federation, settings, scaling.fit(federation, settings, count), count)[0].chosen
    assert sorted(chosen) == list(range(50, 58))  # The eighth slot stays blank.


def test_the_gan_moves_a_wrong_start_towards_the_patients(lungs):
    settings, courses, scales = lungs.settings_with(gan_steps=120), lungs.training[::8], lungs.model.scaling(7)
    real = population.profile_of(*scaling.scaled(stacked(courses), scales.recipe), settings.slots).mean(axis=0)
    wrong = replace(lungs.model.normal, mean=real + 1)
    generator = gan.fit(LocalFederation.of(courses), settings, scales, wrong, len(courses))
    assert np.abs(gan.generate(generator, wrong, 2000, np.random.default_rng(0)).mean(axis=0) - real).mean() < 0.25


@pytest.mark.parametrize(
    ("controlled", "pneumonitis", "verdicts"),
    [
        (False, False, ["bad", "bad", "good"]),
        (False, True, ["good", "bad", "bad"]),
        (True, False, ["potentially good", "good", "bad"]),
        (True, True, ["good", "bad", "bad"]),
    ],
)
def test_less_the_same_and_more_are_judged_as_in_the_papers_table(controlled, pneumonitis, verdicts):
    assert [verdict(controlled, pneumonitis, more_gy) for more_gy in (-0.5, 0, 0.5)] == verdicts
