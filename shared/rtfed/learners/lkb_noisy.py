"""An LKB model under noise: a probit by `bounded` descent, on gEUD and on its slope against log n. See docs/lkb.md.

Near one n, gEUD is linear in log n, so the ratio of the two coefficients says how far n should move. A first, cheaper
descent finds where to take the second.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, Generic, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Sites, Total
from rtfed.federation.settling import settled
from rtfed.learners import bounded, lkb, lkb_profile, scaling, symmetric
from rtfed.learners.lkb_profile import FINDINGS, USUAL_N, Normal, Profile
from rtfed.learners.problem import Estimates, Fitted, Learner, Problem
from rtfed.privacy.release import F, Release
from rtfed.schema.layout import Layout, Parts

LEARNER = Learner(penalty=1)
_SEARCH_SHARE, _SEARCH_STEPS = 0.25, 15
_SEARCH_REACH, _REACH = 1.6, 1.2
"""How far log n may move after the first descent, and within how far of the second's n its intervals hold."""
_SLOPE_RANGE = 0.25
"""Of gEUD's slope against log n, which is never positive, as a share of the doses' range."""


def releases(doses: lkb.Doses, problem: Problem[F], *, findings: bool) -> list[Release[F]]:
    return [release for stage in _stages(doses, problem, findings) for release in stage.releases]


def fit(doses: lkb.Doses, problem: Problem[F], federation: Sites, *, findings: bool) -> tuple[Fitted, FloatArray]:
    """The model, and with `findings` its `FINDINGS`. Where those are known, they are the model."""
    *search, final = _stages(doses, problem, findings)
    log_n = search[0].descend(federation, USUAL_N.mean).roughly(_SEARCH_REACH).posterior(USUAL_N).mean if search else 0
    found = final.descend(federation, log_n)
    rough, stated = found.roughly(_REACH), np.full(FINDINGS.size, np.nan)
    best, of_n = rough.best(Normal(log_n, USUAL_N.precision)).rising(), rough.posterior(USUAL_N)
    if found.descent.estimates.known.any():
        profile = found.profile(found.descent.estimates, _REACH)
        low, high = profile.interval()
        if not (found.descent.estimates.known.all() and profile.log_n[0] < low and high < profile.log_n[-1]):
            profile = found.profile(found.descent.estimates, 0)
        if lkb_profile.is_a_curve(profile.best()):
            best, stated = profile.best(), lkb_profile.findings(profile)
    weights = doses.layout.pack(
        log_n=best.log_n[0],
        log_n_precision=of_n.precision,
        centre=np.append(best.centre_gy, found.centre[1:]),
        spread=found.spread,
        coefficients=best.point[0],
    )
    return Fitted(weights, found.descent.footing), stated


def slope_and_curvature(terms: FloatArray, margin: float, y: float, radius: float) -> tuple[float, float]:
    """Of a patient's weighted loss. The curvature is the expected one. `terms` are without the intercept's 1.

    The probit's score is h (p - y), where h = phi / (p (1 - p)) grows far from 50%. The weight allows for that too.
    """
    probit = margin / lkb.LOGIT
    up, down = lkb.mills(np.array([probit, -probit])) / lkb.LOGIT
    weight = bounded.weight((1 + float(terms @ terms)) * (up + down) ** 2, max(bounded.radius(len(terms)), radius))
    return float(weight * (down * (1 - y) - up * y)), float(weight * up * down)


class _Found(NamedTuple):
    """A descent at one n. The centre and the spread are those of `Doses.local`."""

    log_n: float
    centre: FloatArray
    spread: FloatArray
    descent: bounded.Descent

    def roughly(self, reach: float) -> Profile:
        """From the coefficients with their penalty, as if they were independent. It needs no information matrix."""
        point, footing = self.descent.coefficients, self.descent.footing
        covariance = np.eye(len(point)) / (footing.worth + LEARNER.penalty)
        return self.profile(Estimates(point, covariance, np.ones(len(point), dtype=bool)), reach)

    def profile(self, estimates: Estimates, reach: float) -> Profile:
        """A move of log n by d makes the last coefficient d times the one before, in Gy. That is least squares."""
        fits_n = len(self.centre) > 1
        low, high = np.clip([self.log_n - reach, self.log_n + reach], lkb.LOG_N[0], lkb.LOG_N[-1])
        log_n = np.linspace(low, high, 97) if fits_n and reach else np.array([self.log_n])
        moves = log_n - self.log_n
        design = np.tile(np.eye(len(estimates.point), 2), (len(log_n), 1, 1))
        if fits_n:
            design[:, 2, 1] = moves * self.spread[1] / self.spread[0]
        precision, transposed = np.linalg.inv(estimates.covariance), design.transpose(0, 2, 1)
        covariance = np.linalg.inv(transposed @ precision @ design)
        point = covariance @ transposed @ precision @ estimates.point
        misfit = estimates.point - np.einsum("nij,nj->ni", design, point)
        centre_gy = self.centre[0] + moves * self.centre[-1]
        deviance = (misfit @ precision * misfit).sum(axis=1)
        return Profile(log_n, deviance, centre_gy, np.full(len(log_n), self.spread[0]), point, covariance)


class _Stage(Generic[F]):
    """One descent. Its n is known only by then, so that rides along with each release's parameters."""

    def __init__(self, doses: lkb.Doses, problem: Problem[F], *, steps: int, ratios: bool) -> None:
        self._doses, self._problem, self._steps, self._ratios = doses, problem, steps, ratios
        terms, highest_gy = 1 + doses.fits_n, float((doses.middles_gy + doses.half_ranges_gy).max())
        lowest_gy = float((doses.middles_gy - doses.half_ranges_gy).min())
        half_gy = (highest_gy - lowest_gy) / 2
        self._middles = np.array([lowest_gy + half_gy, -_SLOPE_RANGE * half_gy])[:terms]
        self._half_ranges = np.array([half_gy, _SLOPE_RANGE * half_gy])[:terms]
        self._model = Layout(centre=terms, spread=terms, coefficients=1 + terms)
        at = lru_cache(maxsize=1)(self._releases_at)
        self.releases = [
            replace(release, function=partial(_for_its_n, at, place), parameters=release.parameters + 1)
            for place, release in enumerate(at(0.0))
        ]

    def descend(self, federation: Sites, log_n: float) -> _Found:
        log_n = float(settled(log_n))
        sites = _AtN(federation, {release.name: release for release in self.releases}, log_n)
        scale = scaling.measure(self._at(log_n), sites)
        rate = float(np.clip(scale.label_mean, 0.02, 0.98))
        start = np.append(lkb.LOGIT * ndtri(rate), np.zeros(len(scale.centre)))
        up, down = lkb.mills(np.array([1, -1]) * ndtri(rate)) / lkb.LOGIT
        guess = bounded.Guess(
            least_radius=bounded.radius(len(scale.centre)),
            information=scale.patients * max(float(up * down), 0.1),
            longest_residual=2,
            variances=scale.variances,
            tails=scale.tails * (np.arange(len(scale.tails)) == 0),
            sureness=scale.sureness,
        )

        def model_at(coefficients: FloatArray) -> FloatArray:
            return self._model.pack(centre=scale.centre, spread=scale.spread, coefficients=coefficients)

        *_, gradient, information = self._releases_at(log_n)
        penalty = LEARNER.penalty_on(np.arange(len(start)) > 0)
        descent = bounded.fit(sites, [gradient, information], model_at, start, penalty, guess)
        return _Found(
            log_n, self._middles + self._half_ranges * scale.centre, self._half_ranges * scale.spread, descent
        )

    def _at(self, log_n: float) -> Problem[F]:
        local = self._problem.changed(
            lambda x, y: ((self._doses.local(x, log_n) - self._middles) / self._half_ranges, y)
        )
        return replace(local, inputs=len(self._middles))

    def _releases_at(self, log_n: float) -> list[Release[F]]:
        problem = self._at(log_n)
        least, count = bounded.radius(problem.inputs), 1 + problem.inputs

        def of_patient(x: FloatArray, y: float, model: Parts, radius: float) -> tuple[FloatArray, float, float]:
            terms = np.concatenate(((1.0,), scaling.standardised(x, model)))
            return terms, *slope_and_curvature(terms[1:], float(terms @ model.coefficients), y, radius)

        def gradient(x: FloatArray, y: float, model: Parts, radius: float) -> FloatArray:
            terms, slope, _ = of_patient(x, y, model, radius)
            return terms * slope

        def information(x: FloatArray, y: float, model: Parts, radius: float) -> FloatArray:
            terms, _, curvature = of_patient(x, y, model, radius)
            return symmetric.outer(terms) * curvature

        share, clip = (
            1 - scaling.NOISY_SHARE - bounded.information_share(ratios=self._ratios),
            least * math.sqrt(count) / 4,
        )
        return [
            *scaling.releases(problem),
            bounded.gradient_release(
                problem, gradient, model=self._model, terms=count, least=least, share=share, steps=self._steps
            ),
            bounded.information_release(
                problem, information, model=self._model, terms=count, clip=clip, ratios=self._ratios
            ),
        ]


class _AtN:
    """The sites, whose `planned` releases take `log_n` after their other parameters."""

    def __init__(self, federation: Sites, planned: dict[str, Release[Any]], log_n: float) -> None:
        self.rng = federation.rng
        self._federation, self._planned, self._log_n = federation, planned, log_n

    def sum(self, release: Release[Any], parameters: ArrayLike = ()) -> Total:
        return self._federation.sum(self._planned[release.name], np.append(parameters, self._log_n))

    def sum_by_site(self, release: Release[Any], parameters: ArrayLike = ()) -> dict[str, Total]:
        return self._federation.sum_by_site(self._planned[release.name], np.append(parameters, self._log_n))


def _for_its_n(at: Callable[[float], list[Release[F]]], place: int, features: F, parameters: FloatArray) -> ArrayLike:
    return at(float(parameters[-1]))[place].function(features, parameters[:-1])


def _stages(doses: lkb.Doses, problem: Problem[F], findings: bool) -> list[_Stage[F]]:
    if not doses.fits_n:
        return [_Stage(doses, problem, steps=LEARNER.steps, ratios=findings)]
    search = replace(problem, name=f"{problem.name}: search for n", share=_SEARCH_SHARE * problem.share)
    final = replace(problem, share=(1 - _SEARCH_SHARE) * problem.share)
    return [
        _Stage(doses, search, steps=_SEARCH_STEPS, ratios=False),
        _Stage(doses, final, steps=LEARNER.steps, ratios=findings),
    ]
