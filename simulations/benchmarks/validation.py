"""How often the intervals of a yes-no model's calibration and net benefit cover the truth.

python simulations/benchmarks/validation.py figures|pooled|forecast [DRAWS]

The patients are simulated, and drawn anew with the noise each time. The model is fixed, as in an evaluation. The truth
is what statsmodels and the definitions give on 200,000 patients. For `pooled`, all sites have the same truth.
"""

import math
import sys
from collections import defaultdict

import numpy as np
import statsmodels.api as sm
from scipy.special import expit, logit, ndtri
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from rtfed.federation.forecast import Design
from rtfed.federation.protocol import Total
from rtfed.learners import calibration_forecast
from rtfed.learners.validation import at_a_site
from rtfed.schema.scores import points_of
from rtfed.scores import binary, calibration, decision, ranks
from rtfed.scores.groups import Sums
from rtfed.scores.scales import interval_of, pooled_over_sites
from rtfed.studies.registry import budget_of, changed, load_study

MODELS = {
    # From a standard normal number to the predicted log odds, and from those to the true ones.
    "calibrated": (lambda z: -1.8 + 0.9 * z, lambda logits: logits),
    "overfitted": (lambda z: -1.2 + 1.4 * z, lambda logits: -0.4 + 0.6 * logits),
    "shrunk": (lambda z: -1.6 + 0.5 * z, lambda logits: 0.6 + 1.5 * logits),
    "skewed predictor": (lambda z: -2.4 + 0.7 * np.exp(0.8 * z), lambda logits: -0.2 + 0.8 * logits),
    "skewed, wrong form": (lambda z: -2.4 + 0.7 * np.exp(0.8 * z), lambda logits: np.log(logits + 2.4) - 1.1),
    "three levels": (lambda z: np.array([-2.5, -1.2, 0.3])[np.searchsorted([0, 1], z)], lambda logits: logits + 0.3),
}
STUDIES = [(4, 75, 4), (8, 156, 1), (8, 156, 4), (8, 156, 50)]
"""Sites, the patients of each, and epsilon."""
LEFT_OUT = [(4, 500, 4), (4, 500, 8), (4, 150, 50)]


def drawn(model, count, rng):
    predicted, true = MODELS[model]
    logits = predicted(rng.normal(size=count)).clip(-12, 12)
    return expit(logits), (rng.random(count) < expit(true(logits))).astype(float)


def truth_of(risks, events):
    logits = logit(risks)
    offset = sm.GLM(events, np.ones(len(events)), sm.families.Binomial(), offset=logits)
    return {
        calibration.SLOPE: sm.Logit(events, sm.add_constant(logits)).fit(disp=False).params[1],
        calibration.INTERCEPT: offset.fit().params[0],
        calibration.RATIO: events.sum() / risks.sum(),
        "auc": roc_auc_score(events, risks),
        "brier": np.mean((events - risks) ** 2),
        "accuracy": np.mean(events == (risks >= 0.5)),
    }


def benefits_of(risks, events):
    """By the name of a curve and a threshold."""
    found = {}
    for threshold in binary.COARSE_EDGES:
        if_treated = events - (1 - events) * threshold / (1 - threshold)
        found[decision.OVER_NONE, threshold] = np.mean(if_treated * (risks >= threshold))
        found[decision.OVER_ALL, threshold] = np.mean(-if_treated * (risks < threshold))
    return found


def noisy_sums(risks, events, noise_sds, rng):
    patients = np.array([1 - events, events])
    histogram = Total(rng.normal(binary.coarse_counts(risks, patients), noise_sds[0]), noise_sds[0])
    guide = binary.guide(histogram)
    of_ranks = Total(rng.normal(binary.rank_sums(risks, patients, guide), noise_sds[1]), noise_sds[1])
    return Sums(histogram, of_ranks, guide=guide)


def held_against(scores, truth, benefits):
    """For each figure that is given: its name, its distance from the truth, and whether its interval covers that."""
    for name, true in truth.items():
        if name in scores:
            value, low, high = interval_of(name, scores[name])
            yield name, value - true, low <= true <= high
    for name in (decision.OVER_NONE, decision.OVER_ALL):
        for point in points_of(scores, name):
            yield name, point.y - benefits[name, point.x], point.low <= benefits[name, point.x] <= point.high


def in_words(found):
    return "; ".join(
        f"{name.removeprefix('calibration_').removeprefix('net_benefit/')}: {len(rows)} given,"
        f" {np.mean([covers for _, covers in rows]):.0%} cover, bias {np.mean([gap for gap, _ in rows]):+.3f},"
        f" RMSE {math.sqrt(np.mean([gap**2 for gap, _ in rows])):.3f}"
        for name, rows in found.items()
    )


def noise_of(name, sites, epsilon, **settings):
    """In one site's histogram and ranks."""
    study = changed(load_study("outcome"), epsilon=float(epsilon), settings=settings)
    allowances = budget_of(study.among(sites)).allowances
    return np.array([allowances[release].noise_sd for release in (name, ranks.name_of(name))])


def figures(draws):
    for model in MODELS:
        rng = np.random.default_rng(0)
        population = drawn(model, 200_000, rng)
        truth, benefits = truth_of(*population), benefits_of(*population)
        for sites, each, epsilon in STUDIES:
            noise_sds = noise_of("model: scores", sites, epsilon) * math.sqrt(sites)
            found = defaultdict(list)
            for _ in range(draws):
                sums = noisy_sums(*drawn(model, sites * each, rng), noise_sds, rng)
                scores = binary.scores_of(sums) | binary.decision_curves(sums, reported=True)
                for name, *row in held_against(scores, truth, benefits):
                    found[name].append(row)
            print(f"{model}, {sites} x {each}, epsilon {epsilon}: {in_words(found) or 'all withheld'}", flush=True)


def pooled(draws, models=("calibrated", "skewed predictor")):
    """Each site's scores have the noise of `leave_one_site_out`."""
    for model in models:
        rng = np.random.default_rng(0)
        truth = truth_of(*drawn(model, 200_000, rng))
        for sites, each, epsilon in LEFT_OUT:
            noise_sds = noise_of("model, other sites: scores", sites, epsilon, leave_one_site_out=sites)
            found = defaultdict(list)
            for _ in range(draws):
                by_site = [binary.scores_of(noisy_sums(*drawn(model, each, rng), noise_sds, rng)) for _ in range(sites)]
                for name in at_a_site("auc"):
                    for label, *row in held_against(by_site[0], {name: truth[name]}, {}):
                        found[f"one site's {label}"].append(row)
                    if both := pooled_over_sites(name, [own[name] for own in by_site if name in own], noisy=True):
                        value, low, high = both.estimate
                        found[name].append((value - truth[name], low <= truth[name] <= high))
            print(f"{model}, {sites} x {each}, epsilon {epsilon}: {in_words(found) or 'all withheld'}", flush=True)


def forecast(draws, patients=1250):
    """Against whether most studies of a well calibrated model give the figure. The noise is that in a sum of ranks."""
    rng, right = np.random.default_rng(0), []
    for events, auc in ((0.12, 0.67), (0.17, 0.72), (0.3, 0.8)):
        spread = math.sqrt(2) * ndtri(auc)
        for noise_sd in (3, 5, 7, 10, 14, 20, 28):
            noise_sds, given = np.array([3.4, 1]) * noise_sd, []
            noise = {"scores": noise_sds[0], "scores, ranks": noise_sd / ranks.clip(expects=True)}
            design = Design(training=0, held_out=patients, noise=noise)
            told = calibration_forecast.expected(design, scored="scores", score=auc, events=events, on_all=False)
            for _ in range(draws):
                risks = expit(logit(events) * math.sqrt(1 + 0.35 * spread**2) + spread * rng.normal(size=patients))
                sums = noisy_sums(risks, 1.0 * (rng.random(patients) < risks), noise_sds, rng)
                scores = binary.scores_of(sums) | binary.decision_curves(sums, reported=True)
                has_curve = len(points_of(scores, decision.OVER_NONE)) >= decision.FEWEST_POINTS
                given.append([calibration.RATIO in scores, calibration.SLOPE in scores, has_curve])
            right += [said == (share >= 0.5) for said, share in zip(told.values(), np.mean(given, axis=0), strict=True)]
    print(f"The forecast is right in {sum(right)} of {len(right)} verdicts; {draws} draws of each")


if __name__ == "__main__":
    part, *count = sys.argv[1:]
    with threadpool_limits(1):
        function = {"figures": figures, "pooled": pooled, "forecast": forecast}[part]
        function(int(count[0]) if count else 40 if part == "forecast" else 200)
