"""The hard limits on a study, which no policy lifts. They bound the work of reviewing it, and of one request."""

import math
from collections.abc import Sequence
from typing import Any

from rtfed.errors import InputError
from rtfed.privacy.release import TRAINING, Release
from rtfed.privacy.training import Training

MAX_RELEASES = 4000
MAX_SAMPLED_TRAININGS = 4
"""The accountant composes each of them numerically."""
MAX_NUMBERS = 2**26
"""In a request, and in a reply."""
MAX_NUMBERS_IN_A_ROUND = 2**30
"""The steps of one request, times the numbers that each of them clips and adds noise to."""
MAX_CALLS = 100_000
"""Of one release. Each step of a training counts."""
MAX_STEPS = 1_000_000
"""The same, of all releases together."""


def check_releases(releases: Sequence[Release[Any]]) -> None:
    """Raises `InputError` for what a study's settings can mend, and `ValueError` for a task's own mistake."""
    check_count(releases)
    if len({release.name for release in releases}) < len(releases):
        raise ValueError("two releases have the same name")
    for release in releases:
        _check_release(release)
    steps = sum(release.calls * release.steps for release in releases)
    _within(steps, MAX_STEPS, "The study", "rounds and steps", "Use fewer models, learners or steps.")
    sampled = sum(release.sampling < 1 for release in releases)
    _within(sampled, MAX_SAMPLED_TRAININGS, "The study", "trainings that sample", "Set sampling = 1 in some.")


def check_count(releases: Sequence[Release[Any]]) -> None:
    """A task whose settings can ask for very many releases calls this as it lists them, to stop early."""
    if len(releases) > MAX_RELEASES:
        raise InputError(
            f"The study is past the limits: it has more than the {MAX_RELEASES:,} releases that a site takes."
            " Use fewer models, learners or folds."
        )


def _check_release(release: Release[Any]) -> None:
    amounts = (release.clip, release.exact_bound, release.share, release.calls, release.size, len(release.parts))
    if not all(0 < amount < math.inf for amount in amounts):
        raise ValueError(f'release "{release.name}" needs a positive clip, bound, share, size and number of calls')
    if isinstance(release, Training) and (release.parts != TRAINING or release.by_site):
        raise ValueError(f'training "{release.name}" must be masked, and use the training patients only')
    name = f'The release "{release.name}"'
    _within(max(release.size, release.parameters), MAX_NUMBERS, name, "numbers", "Make the study's model smaller.")
    _within(release.calls * release.steps, MAX_CALLS, name, "rounds and steps", "Use fewer rounds or steps.")
    _within(
        release.steps * release.size,
        MAX_NUMBERS_IN_A_ROUND,
        name,
        "steps times weights in one round",
        "Use fewer steps a round, or a smaller network.",
    )


def _within(amount: int, limit: int, subject: str, unit: str, remedy: str) -> None:
    if amount > limit:
        raise InputError(
            f"{subject} is past the limits: it has {amount:,} {unit}, and a site takes {limit:,}. {remedy}"
        )
