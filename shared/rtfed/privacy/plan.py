"""The plan of a study: every release that a site will answer, how often, and with how much noise."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rtfed.errors import InputError
from rtfed.privacy.accounting import gaussian_epsilon, gaussian_mu, renyi_cost
from rtfed.privacy.release import EVERYONE, Part, Release

MAX_PATIENTS = 2**20
"""Over all sites. With the bound on one contribution, it keeps a total inside 64 bits."""
MAX_NUMBERS = 2**26
MAX_CALLS = 100_000


@dataclass(frozen=True, kw_only=True)
class Allowance:
    release: Release[Any]
    bound: float
    noise_sd: float
    """What one site adds to each number."""
    mu: float
    """Of one call; infinite without noise."""


@dataclass(frozen=True)
class Plan:
    allowances: Mapping[str, Allowance]
    delta: float

    def mu(self, part: Part, calls: Mapping[str, int] | None = None) -> float:
        """For a patient of `part`, after the given calls of each release; by default, all that are planned."""
        made = {name: item.release.calls for name, item in self.allowances.items()} if calls is None else calls
        used = [(self.allowances[name], count) for name, count in made.items() if count]
        return math.sqrt(sum(count * item.mu**2 for item, count in used if part in item.release.parts))

    def cost(self, part: Part, *, order: float, calls: Mapping[str, int] | None = None) -> float:
        return renyi_cost(mu=self.mu(part, calls), order=order)

    def epsilon(self) -> float:
        return self._epsilon_of(max(map(self.mu, Part)))

    def epsilon_if_peers_collude(self) -> float:
        """What one site's own noise guarantees, whatever the others do."""

        def own_mu(part: Part) -> float:
            items = [item for item in self.allowances.values() if part in item.release.parts]
            ratios = [item.bound / item.noise_sd if item.noise_sd else math.inf for item in items]
            return math.sqrt(sum(item.release.calls * ratio**2 for item, ratio in zip(items, ratios, strict=True)))

        return self._epsilon_of(max(map(own_mu, Part)))

    def outline(self) -> list[str]:
        """All that its guarantee rests on, to notice if an upgrade changes the plan of an approved study."""
        return [
            f"{name} {item.release.size} {item.release.calls} {'+'.join(sorted(item.release.parts))}"
            f" {item.release.by_site} {item.bound:.9g} {item.noise_sd:.9g}"
            for name, item in self.allowances.items()
        ]

    def _epsilon_of(self, mu: float) -> float:
        return gaussian_epsilon(mu=mu, delta=self.delta) if math.isfinite(mu) else math.inf


def fixed_point_step(release: Release[Any], *, private: bool) -> float:
    """The value of one unit in a reply.

    With noise it is a millionth of the clip: far finer than the noise, and far coarser than float64,
    so that rounding hides which floats the sampler can produce.
    """
    return release.clip / 2**20 if private else release.exact_bound * MAX_PATIENTS / 2**62


def make_plan(releases: Sequence[Release[Any]], *, epsilon: float | None, delta: float, honest_sites: int = 1) -> Plan:
    """Spends the whole of `epsilon` in each part; None plans exact sums."""
    _check(releases)
    allowances = {}
    for release in releases:
        if epsilon is None:
            allowance = Allowance(release=release, bound=release.exact_bound, noise_sd=0.0, mu=math.inf)
        else:
            mu = gaussian_mu(epsilon=epsilon, delta=delta) * math.sqrt(_fraction(release, releases) / release.calls)
            # Other sites' noise protects a sum only if it is masked.
            sharing = 1 if release.by_site else honest_sites
            noise_sd = release.clip / mu / math.sqrt(sharing)
            allowance = Allowance(release=release, bound=release.clip, noise_sd=noise_sd, mu=mu)
        allowances[release.name] = allowance
    return Plan(allowances, delta)


def _fraction(release: Release[Any], releases: Sequence[Release[Any]]) -> float:
    """Its fraction of a part's budget. Releases over both parts are served first, as the busier part allows."""
    common = sum(other.share for other in releases if other.parts == EVERYONE)
    own = {part: sum(other.share for other in releases if other.parts == {part}) for part in Part}
    whole = common + max(own.values())
    if release.parts == EVERYONE:
        return release.share / whole
    (part,) = release.parts
    return (1 - common / whole) * release.share / own[part]


def _check(releases: Sequence[Release[Any]]) -> None:
    if len({release.name for release in releases}) < len(releases):
        raise ValueError("two releases have the same name")
    for release in releases:
        amounts = (release.clip, release.exact_bound, release.share, release.calls, release.size, len(release.parts))
        if not all(0 < amount < math.inf for amount in amounts):
            raise ValueError(f'release "{release.name}" needs a positive clip, bound, share, size and number of calls')
        if max(release.size, release.parameters) > MAX_NUMBERS or release.calls > MAX_CALLS:
            raise InputError(
                f'The release "{release.name}" is past the limits of {MAX_NUMBERS:,} numbers and {MAX_CALLS:,} calls.'
                " Make the study's model smaller."
            )
