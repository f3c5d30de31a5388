"""An LKB model from exact sums: Newton's method on a probit, for many n in each sum. See docs/lkb.md."""

from dataclasses import replace
from typing import Generic, NamedTuple

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Sites
from rtfed.federation.settling import settled
from rtfed.learners import lkb, lkb_profile, priors
from rtfed.learners.lkb_profile import FINDINGS, USUAL_N, Normal, Profile
from rtfed.learners.problem import Fitted, Footing, Problem
from rtfed.privacy.release import F, Release
from rtfed.report import cells
from rtfed.schema.layout import Layout, Parts

_POINTS, _MOST_STEPS = 25, 20
_UNIT_GY = 50.0
"""Keeps the first sum, before any spread is known, far above the rounding of masked sums."""
_CLOSE_ENOUGH, _LONGEST_STEP = 1e-6, 2.0
_UNLIKENESS = np.array([0.5, 0.04, 0.1])
"""The variances between sites of the level, the slope and log n."""


class _Prior(NamedTuple):
    """Of the level and the slope."""

    mean: FloatArray
    precision: FloatArray


_FLAT = _Prior(np.zeros(2), np.full(2, 1e-6))
_USUAL = _Prior(np.zeros(2), np.array([priors.VAGUE, 1.0]))


def release(doses: lkb.Doses, problem: Problem[F]) -> Release[F]:
    parameters, result = _layouts(doses)

    def quadratics(x: FloatArray, y: float, given: Parts) -> FloatArray:
        z = (doses.geud_gy(x, given.log_n) - given.centre_gy) / given.spread_gy
        loss, slope, curvature = lkb.loss(given.point[:, 0] + given.point[:, 1] * z, y)
        return np.concatenate(((1, y), loss, slope, slope * z, curvature, curvature * z, curvature * z * z))

    return problem.release(
        "fit",
        "The patients and the events, and for several values of n how well the dose-response curve fits.",
        quadratics,
        size=result.size,
        parameters=parameters,
        clip=float(result.size),
        share=1,
        calls=3 * _MOST_STEPS + 15,
    )


def fit(doses: lkb.Doses, problem: Problem[F], federation: Sites, *, findings: bool) -> tuple[Fitted, FloatArray]:
    """The maximum of the likelihood, with `findings` its `FINDINGS`. If that is no LKB curve, as `fit_own`."""
    likelihood = _Likelihood(doses, problem, federation)
    found = np.full(FINDINGS.size, np.nan)
    if not cells.too_few(min(likelihood.events, likelihood.patients - likelihood.events)):
        whole = profile = likelihood.minimise(likelihood.start, _FLAT)
        if doses.fits_n and lkb_profile.is_a_curve(whole.best()):
            low, high = whole.interval()
            # Close together at the ends of n's interval, near which those of TD50 and m may lie.
            log_n = (low + high) / 2 - (high - low) / 2 * np.cos(np.linspace(0, np.pi, _POINTS))
            profile = likelihood.minimise(whole.at(log_n), _FLAT)
        if lkb_profile.is_a_curve(best := profile.best()):
            if findings:
                found = lkb_profile.findings(
                    profile, lambda point: likelihood.near(replace(profile, point=point), _FLAT)
                )
            return _fitted(doses, best, whole.posterior(USUAL_N)), found
    return _with_priors(doses, likelihood, _USUAL, USUAL_N), found


def fit_own(doses: lkb.Doses, problem: Problem[F], local: Sites, shared: Fitted | None = None) -> FloatArray:
    """A site's weights, under weak priors. A `shared` model sharpens them as far as its patients are worth."""
    likelihood = _Likelihood(doses, problem, local)
    if shared is None:
        return _with_priors(doses, likelihood, _USUAL, USUAL_N).weights
    theirs = doses.layout.unpack(shared.weights)
    here = likelihood.start.at(np.array([float(theirs.log_n)]))
    level, slope = theirs.coefficients
    per_gy = slope / theirs.spread[0]
    mean = np.array([level + per_gy * (here.centre_gy[0] - theirs.centre[0]), per_gy * here.spread_gy[0]])
    worth = np.maximum(np.append([shared.footing.worth] * 2, theirs.log_n_precision), 1e-9)
    *of_point, of_log_n = 1 / (1 / worth + _UNLIKENESS)
    precision = _USUAL.precision + of_point
    prior_n = Normal(float(theirs.log_n), max(of_log_n, USUAL_N.precision))
    return _with_priors(doses, likelihood, _Prior(mean * of_point / precision, precision), prior_n).weights


class _Likelihood(Generic[F]):
    def __init__(self, doses: lkb.Doses, problem: Problem[F], federation: Sites) -> None:
        """At a margin of 0 every patient has the same curvature, so the first sum gives gEUD's means and spreads."""
        self._release, self._federation = release(doses, problem), federation
        self._parameters, self._result = _layouts(doses)
        log_n = np.linspace(lkb.LOG_N[0], lkb.LOG_N[-1], _POINTS) if doses.fits_n else np.zeros(1)
        zeros, points = np.zeros(len(log_n)), np.zeros((len(log_n), 2))
        blank = Profile(log_n, zeros, zeros, zeros + _UNIT_GY, points, np.zeros((len(log_n), 2, 2)))
        sums = self._sums(blank)
        self.patients, self.events = float(sums.patients), float(sums.events)
        mean, square = sums.hessian[1:] / np.maximum(sums.hessian[0], 1e-9)
        spread = np.sqrt(np.maximum(square - mean**2, 1e-4))
        self.start = replace(blank, centre_gy=_UNIT_GY * mean, spread_gy=_UNIT_GY * spread)

    def near(self, profile: Profile, prior: _Prior) -> Profile:
        """From the quadratics of the loss and the `prior` about the profile's points."""
        sums, offset = self._sums(profile), profile.point - prior.mean
        gradient = sums.gradient.T + prior.precision * offset
        eigenvalues, directions = np.linalg.eigh(sums.hessian.T[:, [[0, 1], [1, 2]]] + np.diag(prior.precision))
        covariance = directions / np.maximum(eigenvalues, 1e-6)[:, None] @ directions.transpose(0, 2, 1)
        step = -np.einsum("nij,nj->ni", covariance, gradient)
        deviance = 2 * sums.loss + offset**2 @ prior.precision + (gradient * step).sum(axis=1)
        return replace(profile, deviance=deviance, point=profile.point + step, covariance=covariance)

    def minimise(self, profile: Profile, prior: _Prior) -> Profile:
        for _ in range(_MOST_STEPS):
            found = self.near(profile, prior)
            step = found.point - profile.point
            if settled(np.abs(step).max() ** 2 < _CLOSE_ENOUGH):
                break
            longest = np.maximum(np.abs(step).max(axis=1, keepdims=True), _LONGEST_STEP)
            profile = replace(found, point=profile.point + step * _LONGEST_STEP / longest)
        return found

    def _sums(self, profile: Profile) -> Parts:
        parts = {name: getattr(profile, name) for name in ("log_n", "centre_gy", "spread_gy", "point")}
        return self._result.unpack(self._federation.sum(self._release, self._parameters.pack(**parts)).value)


def _with_priors(doses: lkb.Doses, likelihood: _Likelihood[F], prior: _Prior, prior_n: Normal) -> Fitted:
    profile = likelihood.minimise(likelihood.start, prior)
    return _fitted(doses, profile.best(prior_n).rising(), profile.posterior(prior_n))


def _fitted(doses: lkb.Doses, best: Profile, log_n: Normal) -> Fitted:
    """gEUD's slope against log n serves only to leave patients out. Its spread makes it the margin's slope."""
    terms, gy_per_margin = 1 + doses.fits_n, best.spread_gy[0] / max(best.point[0, 1], 1e-6)
    weights = doses.layout.pack(
        log_n=best.log_n[0],
        log_n_precision=log_n.precision,
        centre=[best.centre_gy[0], 0][:terms],
        spread=[best.spread_gy[0], gy_per_margin][:terms],
        coefficients=best.point[0],
    )
    return Fitted(weights, Footing(worth=float(1 / best.covariance[0, 1, 1])))


def _layouts(doses: lkb.Doses) -> tuple[Layout, Layout]:
    """Of the release's parameters and of its result."""
    count = _POINTS if doses.fits_n else 1
    result = Layout(patients=(), events=(), loss=count, gradient=(2, count), hessian=(3, count))
    return Layout(log_n=count, centre_gy=count, spread_gy=count, point=(count, 2)), result
