"""AUC, ROC and calibration of a predicted probability, from a summed histogram for each outcome, and ranks."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from scipy.special import expit, logit, softmax

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Sites, Total
from rtfed.privacy.release import HELD_OUT, F, Part, Release
from rtfed.report import cells
from rtfed.schema.scores import Metric, Point, Score, around
from rtfed.scores import calibration, decision, ranks, refining
from rtfed.scores.groups import Group, Scored, Scoring, Sums, summed
from rtfed.scores.histograms import concordance, cumulative, gap_in, tied_share
from rtfed.scores.ratios import ratio, share_variance

AUC = Metric(
    name="auc",
    label="AUC",
    unit="",
    higher_is_better=True,
    meaning="The AUC is the chance that a patient with the event is given a higher risk than one without; 0.5 is a"
    " coin's.",
    decimals=3,
    untrained=0.5,
)
FALSE_POSITIVE_RATES = np.linspace(0, 1, 21)
RISK_GROUPS = np.array([0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8])
"""The edges between the groups of the calibration table. They are among the thresholds of the decision curve."""
COARSE_EDGES = np.union1d(RISK_GROUPS, [0.025, 0.15, 0.27, 0.9])
"""Of the histogram with noise."""
_NOISIEST_CURVE = 0.1
_GUIDE_LOGITS = np.array([-6.5, *logit(COARSE_EDGES), 5])
"""The edges of the coarse bins as log odds, between which a rank is read off."""
_PARTS_OF_A_BIN = 6
_CLEAR_COUNT = 6.0
"""For calibration, the patients must be this many times their noise."""


def release(
    name: str,
    scored: Scored[F],
    *,
    parameters: int,
    noisy: bool,
    share: float = 1.0,
    parts: frozenset[Part] = HELD_OUT,
) -> Release[F]:
    """`scored` gives a patient's predicted probability and their label, or None to leave them out.

    It takes their features and the model's `parameters` numbers. `noisy` chooses the coarse bins.
    """
    edges = _edges(noisy)

    def histograms(features: F, model: FloatArray) -> FloatArray:
        counts = np.zeros((2, len(edges) + 1))
        if (pair := scored(features, model)) is not None and math.isfinite(pair[0]):
            counts[int(pair[1] > 0.5), edges.searchsorted(pair[0], side="right")] = 1
        return counts

    return Release(
        name=name,
        summary="Histograms of the predicted risk, for the patients with the event and for those without.",
        function=histograms,
        size=2 * (len(edges) + 1),
        parameters=parameters,
        clip=1.0,
        share=share,
        parts=parts,
    )


def scoring(name: str, scored: Scored[F], *, parameters: int, noisy: bool, share: float = 1.0) -> Scoring[F]:
    """For `measured`, on the held-out patients: the histograms of `release`, and with noise the sums of ranks."""
    histogram = release(name, scored, parameters=parameters, noisy=noisy)

    def ranked(features: F, model: FloatArray, below: FloatArray) -> ranks.Ranked | None:
        if (pair := scored(features, model)) is None:
            return None
        risk, event = pair[0], float(pair[1] > 0.5)
        return ranks.Ranked(float(_rank(risk, below)), event, 1 - event, risk)

    of_ranks = ranks.release(histogram, ranked, len(_GUIDE_LOGITS), expects=True) if noisy else None
    return Scoring(histogram, of_ranks).planned(share=share, parts=HELD_OUT)


def guide(histogram: Total) -> FloatArray:
    """The share of patients below each edge of the coarse bins. A bin that may be only noise counts for less."""
    counts, noise_sd = histogram.value.reshape(2, -1).sum(axis=0), math.sqrt(2) * histogram.noise_sd
    return cumulative(np.maximum(counts - noise_sd / 2, 0) + noise_sd / 10 + 1e-6)


def measured(federation: Sites, groups: Sequence[Group[F]]) -> dict[str, Score]:
    """The scores of all these groups together."""
    return scores_of(summed(federation, groups, guide))


def scores_of(sums: Sums) -> dict[str, Score]:
    """As `scores`, with those of `calibration`. Under noise the AUC and the counts come from the ranks too."""
    found = scores(sums.histogram)
    if sums.ranks is None:
        counts = sums.histogram.value.reshape(2, -1)
        exact = calibration.Histogram.exact(logit(_middles(counts)), counts)
        return found if sums.histogram.noise_sd else found | calibration.scores(exact)
    coarse = found.pop(AUC.name, None)
    for name, count in zip(("patients", "events"), ranks.counts(sums.unweighted_ranks or sums.ranks), strict=True):
        found[name] = replace(count, value=max(count.value, 0))
    by_risk, noise_sd = sums.histogram.value.reshape(2, -1).sum(axis=0), math.sqrt(2) * sums.histogram.noise_sd
    ties = ranks.ties_in(by_risk, noise_sd, gap_in(by_risk, noise_sd, np.diff(_GUIDE_LOGITS).clip(max=1)))
    if area := ranks.concordance(sums.ranks, ties=ties):
        # A curve that is much less sure than its area would mislead.
        is_drawn = coarse and coarse.noise_sd < max(area.error or 0, _NOISIEST_CURVE)
        found[AUC.name] = replace(area, curve=coarse.curve if coarse and is_drawn else ())
    return found | _calibration_with_noise(sums.histogram, sums.ranks, sums.guide)


def decision_curves(sums: Sums, *, reported: bool) -> dict[str, Score]:
    """If they are `reported` and exact, only at thresholds that leave no thin group, even beside `reportable`'s."""
    counts, noise_sd = sums.histogram.value.reshape(2, -1), sums.histogram.noise_sd
    if sums.ranks:
        patients, events = ranks.counts(sums.ranks)
        totals = Total(np.array([patients.value - events.value, events.value]), events.noise_sd)
        return decision.curves(Total(counts, noise_sd), COARSE_EDGES, totals)
    starts = np.append(0, _middles(counts).searchsorted(decision.THRESHOLDS))
    counts = np.add.reduceat(counts.round(), starts, axis=1)
    shown = np.full(len(decision.THRESHOLDS) + 1, not reported)
    groups = np.array([0, *(1 + decision.THRESHOLDS.searchsorted(RISK_GROUPS)), len(shown)])
    for joined in cells.runs(np.add.reduceat(counts, groups[:-1], axis=1)) if reported else ():
        first, last = groups[joined.start], groups[joined.stop]
        shown[[first + run.start for run in cells.runs(counts[:, first:last])]] = True
    return decision.curves(Total(counts), decision.THRESHOLDS, shown=shown[1:]) if shown.any() else {}


def coarse_counts(risks: FloatArray, patients: FloatArray) -> FloatArray:
    """The coarse histogram, before its noise, of `patients`: (without the event and with it, risk). For a forecast."""
    return np.ravel(patients @ _bins(risks).T)


def rank_sums(risks: FloatArray, patients: FloatArray, below: FloatArray) -> FloatArray:
    """Likewise their sums of ranks, by the guide `below`."""
    return np.asarray(np.einsum("sop,op->s", ranks.of_each(_rank(risks, below), risks), patients))


def _calibration_with_noise(histogram: Total, of_ranks: Total, below: FloatArray) -> dict[str, Score]:
    count, _ = ranks.counts(of_ranks)
    if count.value < max(_CLEAR_COUNT * count.noise_sd, 0.5):
        return {}
    guess = _guess(histogram, count.value, below)
    risks = expit(guess.logits)
    to_histogram = np.kron(np.eye(2), _bins(risks)).reshape(histogram.value.size, 2, -1)
    adds = np.concatenate([to_histogram, ranks.of_each(_rank(risks, below), risks)])
    noise_sd = np.repeat([histogram.noise_sd, of_ranks.noise_sd], [histogram.value.size, of_ranks.value.size])
    return calibration.scores(refining.refined(guess, adds, np.append(histogram.value, of_ranks.value), noise_sd))


def _guess(histogram: Total, patients: float, below: FloatArray) -> refining.Guess:
    """Each coarse bin, less what could be only noise, is cut into equal parts of its log odds."""
    counts, noise_sd = histogram.value.reshape(2, -1).sum(axis=0), math.sqrt(2) * histogram.noise_sd
    clear = np.maximum(counts - noise_sd, 0) + 1e-6 * np.diff(below)
    places = np.arange(len(counts))[:, None] + (np.arange(_PARTS_OF_A_BIN) + 0.5) / _PARTS_OF_A_BIN
    logits = np.interp(places, np.arange(len(below)), _GUIDE_LOGITS)
    # In the two outer bins, patients grow rarer towards the end.
    parts = softmax(-np.abs(logits - logits.clip(*logit(COARSE_EDGES[[0, -1]]))), axis=1)
    return refining.Guess(
        logits=logits.ravel(),
        patients=patients * np.ravel(parts * clear[:, None] / clear.sum()),
        room=patients * np.ravel(parts * np.diff(below)[:, None]),
        noise_variance=noise_sd**2 * parts.ravel(),
    )


def _rank(risks: FloatArray | float, below: FloatArray) -> FloatArray:
    return np.asarray(np.interp(logit(risks), _GUIDE_LOGITS, below) - 0.5)


def _bins(risks: FloatArray) -> FloatArray:
    """(coarse bin, risk): 1 where it falls."""
    return np.eye(len(COARSE_EDGES) + 1)[:, COARSE_EDGES.searchsorted(risks, side="right")]


def reportable(found: Mapping[str, Score]) -> dict[str, Score]:
    """Without what rests on fewer than five patients, if there is no noise. Thin groups of risk are joined."""
    if found["patients"].noise_sd:
        return dict(found)
    patients, events = found["patients"].value, found["events"].value
    if cells.too_few(patients):
        return {}
    if cells.hidden([events, patients - events]).any():
        return {"patients": found["patients"]}
    places = found["brier"].curve
    risks, shares, sizes = np.array([point[:3] if point else (0, 0, 0) for point in places]).T
    counts = np.array([sizes * (1 - shares), sizes * shares])
    curve: list[Point | None] = [None] * len(places)
    for run in cells.runs(counts):
        risk = sizes[run] @ risks[run] / max(sizes[run].sum(), 0.5)
        curve[run.start] = _calibration(counts[:, run].sum(axis=1, keepdims=True), np.array([risk]), 0)
    shown = dict(found) | {"brier": replace(found["brier"], curve=tuple(curve))}
    flagged = counts[:, RISK_GROUPS.searchsorted(0.5, side="right") :].sum(axis=1)
    if cells.hidden([flagged, counts.sum(axis=1) - flagged]).any():
        del shown["accuracy"]
    return shown


def scores(total: Total) -> dict[str, Score]:
    """`patients`, `events`, `accuracy`, `auc` with the ROC curve, and `brier` with the calibration curve."""
    counts = total.value.reshape(2, -1)
    middles = _middles(counts)
    patients, sd = float(counts.sum()), total.noise_sd * math.sqrt(counts.size)

    def mean(without: FloatArray, with_event: FloatArray) -> Score:
        values = np.array([without, with_event])
        value = float((counts * values).sum() / patients)
        noise_sd = total.noise_sd * float(np.linalg.norm(values - value)) / patients
        sampling = float((counts.clip(0) * (values - value) ** 2).sum()) / patients**2
        return Score(min(max(value, 0), 1), patients, noise_sd, math.sqrt(sampling + noise_sd**2) or None)

    found = {"patients": Score(patients, 1, sd), "events": Score(float(counts[1].sum()), 1, sd / math.sqrt(2))}
    if patients > max(3 * sd, 0.5):
        groups = np.split(np.arange(len(middles)), middles.searchsorted(RISK_GROUPS))
        curve = tuple(_calibration(counts[:, group], middles[group], total.noise_sd) for group in groups)
        found["accuracy"] = mean(1.0 * (middles < 0.5), 1.0 * (middles > 0.5))
        found["brier"] = replace(mean(middles**2, (1 - middles) ** 2), curve=curve)
    if area := auc(total):
        flagged = np.maximum.accumulate(np.pad(counts[:, ::-1].cumsum(axis=1), ((0, 0), (1, 0))), axis=1)
        roc = zip(FALSE_POSITIVE_RATES, np.interp(FALSE_POSITIVE_RATES, *(flagged / flagged[:, -1:])), strict=True)
        found["auc"] = replace(area, curve=tuple(Point(float(x), float(y), area.weight) for x, y in roc))
    return found


def _calibration(counts: FloatArray, risks: FloatArray, noise_sd: float) -> Point | None:
    """The mean predicted risk of the patients in these bins, and their share with the event."""
    without, events = counts.sum(axis=1)
    sd = noise_sd * math.sqrt(len(risks))
    if without + events <= 0.5 or not (observed := ratio(events, without + events, sd * math.sqrt(2))):
        return None
    predicted, patients = float(np.average(risks, weights=np.maximum(counts.sum(axis=0), 1e-9))), observed.weight
    share, noise = min(max(observed.value, 0.0), 1.0), sd * math.hypot(observed.value, 1 - observed.value) / patients
    _, low, high = around(share, math.sqrt(share_variance(share, patients) + noise**2), 0, 1)
    return Point(predicted, share, patients, low, high)


def auc(total: Total, gap: float = 0.0) -> Score | None:
    """Weighted by its pairs. None if either outcome has no patients, or is lost in the noise.

    Its standard error is DeLong's, which needs only the histograms, with the noise added. `gap` is `gap_in`'s.
    """
    without, events = total.value.reshape(2, -1)
    others, cases = float(without.sum()), float(events.sum())
    if min(others, cases) <= max(2 * total.noise_sd * math.sqrt(len(events)), 0.5):
        return None
    case_placements = (without.cumsum() - without / 2) / others
    other_placements = 1 - (events.cumsum() - events / 2) / cases
    area = float(events @ case_placements / cases)
    slopes = np.concatenate([(other_placements - area) / others, (case_placements - area) / cases])
    close = (1 - gap) * tied_share(without + events)
    return concordance(area, cases * others, total.value, slopes, total.noise_sd, [close])


def _middles(counts: FloatArray) -> FloatArray:
    edges = _edges(counts.shape[1] == len(COARSE_EDGES) + 1)
    return np.asarray((np.append(0, edges) + np.append(edges, 1)) / 2)


@cache
def _edges(noisy: bool) -> FloatArray:
    return COARSE_EDGES if noisy else np.union1d(decision.THRESHOLDS, expit(np.linspace(-12, 12, 2000)))
