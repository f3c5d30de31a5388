"""A study's privacy budget: every release that a site will answer, how often, and with how much noise."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from scipy.special import ndtr, ndtri

from rtfed.privacy.accounting import gaussian_mu
from rtfed.privacy.limits import check_releases
from rtfed.privacy.loss_distribution import Steps
from rtfed.privacy.release import ALL_PARTS, EVERYONE, AnyPart, Aside, Part, Release
from rtfed.privacy.sampled import cost_of, credited, epsilon_of, unsampled_mu
from rtfed.privacy.training import Training

MAX_PATIENTS = 2**20
"""Over all sites. With the bound on one contribution, it keeps a total inside 64 bits."""
SHARED_DELTA = 1e-5
"""The delta for which sites share the noise. It is the same everywhere, as no site knows another's own delta."""
LEFT_OUT_FRACTION = 0.1
"""Of a study's cost, what a patient bears who is only counted. So a narrow study spares the rest of a cohort."""


@dataclass(frozen=True, kw_only=True)
class Allowance:
    release: Release[Any]
    bound: float
    noise_sd: float
    """What one site adds to each number, at each step."""
    mu: float
    """Of one step, for a patient whom it uses; infinite without noise."""


@dataclass(frozen=True)
class PrivacyBudget:
    allowances: Mapping[str, Allowance]
    delta: float

    @property
    def most_rounds(self) -> int:
        return sum(item.release.calls for item in self.allowances.values())

    def mu(self, part: AnyPart, calls: Mapping[str, int] | None = None) -> float:
        """For a patient of `part`, after the given calls of each release; by default, all that are planned.

        It gives no credit for sampling, so for a plan that samples it is only an upper bound.
        """
        return unsampled_mu(self._history(part, calls))

    def cost(self, part: AnyPart, *, order: float, calls: Mapping[str, int] | None = None) -> float:
        return cost_of(self._history(part, calls), order=order)

    def epsilon(self) -> float:
        return max(epsilon_of(self._history(part), delta=self.delta) for part in ALL_PARTS)

    def epsilon_if_peers_collude(self) -> float:
        """What one site's own noise guarantees, whatever the others do."""
        unshared = {
            name: replace(item, mu=item.bound / item.noise_sd if item.noise_sd else math.inf)
            for name, item in self.allowances.items()
        }
        return PrivacyBudget(unshared, self.delta).epsilon()

    def most_found(self, false_alarms: float) -> float:
        """The largest share of those who took part that any test with this rate of false alarms can find."""

        def in_part(part: AnyPart) -> float:
            history = self._history(part)
            bounds = [float(ndtr(ndtri(false_alarms) + self.mu(part)))]
            if any(steps.sampling < 1 for steps in history):
                epsilons = {delta: epsilon_of(history, delta=delta) for delta in (self.delta, 0.01, 0.03, 0.1)}
                bounds += [false_alarms * math.exp(min(epsilon, 700)) + delta for delta, epsilon in epsilons.items()]
            return min(bounds)

        return max(map(in_part, ALL_PARTS))

    def outline(self) -> list[str]:
        """All that its guarantee rests on, to notice if an upgrade changes the plan of an approved study."""
        return [
            f"{name} {item.release.size} {item.release.calls} {'+'.join(sorted(item.release.parts))}"
            f" {item.release.by_site} {item.bound:.9g} {item.noise_sd:.9g} {item.release.steps} {item.release.sampling}"
            for name, item in self.allowances.items()
        ]

    def _history(self, part: AnyPart, calls: Mapping[str, int] | None = None) -> tuple[Steps, ...]:
        made = {name: item.release.calls for name, item in self.allowances.items()} if calls is None else calls
        used = [(self.allowances[name], count) for name, count in made.items() if count]
        return tuple(_steps(item.release, item.mu, count) for item, count in used if part in item.release.parts)


def _steps(release: Release[Any], mu: float, calls: int) -> Steps:
    return Steps(mu=mu, sampling=release.sampling, count=calls * release.steps)


def fixed_point_step(release: Release[Any], *, private: bool) -> float:
    """The value of one unit in a reply.

    With noise it is a millionth of the clip: far finer than the noise, and far coarser than float64,
    so that rounding hides which floats the sampler can produce.
    """
    return release.clip / 2**20 if private else release.steps * release.exact_bound * MAX_PATIENTS / 2**62


def planned(releases: Sequence[Release[Any]], *, shared_noise: bool) -> Sequence[Release[Any]]:
    """The releases as a plan has them, if they are within the hard limits. It does no accounting, so it is quick."""
    if shared_noise:
        releases = [release.stepwise() if isinstance(release, Training) else release for release in releases]
    check_releases(releases)
    return releases


def allocate_budget(
    releases: Sequence[Release[Any]], *, epsilon: float | None, delta: float, honest_sites: int = 1
) -> PrivacyBudget:
    """Spends the whole of `epsilon` in the training and in the held-out part; None plans exact sums."""
    releases = planned(releases, shared_noise=epsilon is not None and honest_sites > 1)
    if epsilon is None:
        exact = (Allowance(release=item, bound=item.exact_bound, noise_sd=0.0, mu=math.inf) for item in releases)
        return PrivacyBudget({allowance.release.name: allowance for allowance in exact}, delta)
    site_mus = _mus(releases, epsilon=epsilon, delta=delta)
    shared = _mus(releases, epsilon=epsilon, delta=SHARED_DELTA) if honest_sites > 1 else site_mus
    # Other sites' noise protects a sum only if it is masked.
    allowances = {}
    for release in releases:
        shared_mu, sharing = (site_mus[release.name], 1) if release.by_site else (shared[release.name], honest_sites)
        allowances[release.name] = _allowance(release, site_mus[release.name], shared_mu, sharing)
    return PrivacyBudget(allowances, delta)


def _allowance(release: Release[Any], own_mu: float, shared_mu: float, sharing: int) -> Allowance:
    """Each of `sharing` honest sites adds its part of the noise for `shared_mu`, whatever its own delta.

    A site that wants more than they add together adds the whole shortfall itself.
    """
    mu = min(own_mu, shared_mu)
    part_sd = release.clip / shared_mu / math.sqrt(sharing)
    shortfall = (release.clip / mu) ** 2 - (release.clip / shared_mu) ** 2
    return Allowance(release=release, bound=release.clip, noise_sd=math.hypot(part_sd, math.sqrt(shortfall)), mu=mu)


def _mus(releases: Sequence[Release[Any]], *, epsilon: float, delta: float) -> dict[str, float]:
    """Of one step of each release."""
    whole, fractions = gaussian_mu(epsilon=epsilon, delta=delta), _fractions(releases)
    mus = {item.name: whole * math.sqrt(fractions[item.name] / (item.calls * item.steps)) for item in releases}
    training = [release for release in releases if Part.TRAINING in release.parts]
    uncredited = tuple(_steps(release, mus[release.name], release.calls) for release in training)
    history = credited(uncredited, epsilon=epsilon, delta=delta)
    return mus | {release.name: steps.mu for release, steps in zip(training, history, strict=True)}


def _fractions(releases: Sequence[Release[Any]]) -> dict[str, float]:
    """Of a part's budget. Releases over both parts are served first, as the busier part allows."""
    common = sum(release.share for release in releases if release.parts == EVERYONE)
    of_part = {part: sum(release.share for release in releases if release.parts == {part}) for part in ALL_PARTS}
    whole = common + max(of_part[part] for part in Part)

    def fraction(release: Release[Any]) -> float:
        if release.parts == EVERYONE:
            return release.share / whole
        (part,) = release.parts
        available = LEFT_OUT_FRACTION if part == Aside.LEFT_OUT else 1 - common / whole
        return available * release.share / of_part[part]

    return {release.name: fraction(release) for release in releases}
