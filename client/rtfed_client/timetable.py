"""When each reply of a study leaves. It is fixed at approval, from generated patients and the cohort's declared cap."""

import math
from collections.abc import Sequence
from typing import Any, Literal

from rtfed.errors import InputError
from rtfed.privacy.release import Aside, Part, Release
from rtfed.schema.documents import Document
from rtfed.schema.study import Study
from rtfed.studies.registry import releases_of
from rtfed.studies.spill import IN_MEMORY_BYTES
from rtfed_client.policy import Policy
from rtfed_client.trial import Measured

_LOAD_SECONDS, _LOAD_BYTES_A_SECOND = 1e-4, 100e6
"""For reading one patient from the study's copy."""
_NOISE_SECONDS = 2e-8
"""For one number. No machine that rtfed has run on is faster."""
_COPIES = 4
"""Of a message, that are in memory at once while it is signed, stored and sent."""
_BASE_BYTES = 150e6


class Timetable(Document):
    format: Literal[1] = 1
    cap: int
    reply_seconds: dict[str, float]
    """By release, before they are rounded up to the policy's step."""
    load_seconds: float
    """For reading the patients, once each time that the client starts."""
    total_seconds: float
    memory_bytes: int
    disk_bytes: int

    @property
    def in_words(self) -> str:
        return (
            f"Its replies take up to {duration(self.total_seconds)} in all, and the longest"
            f" {duration(max(self.reply_seconds.values()))}. Loading the patients adds {duration(self.load_seconds)},"
            f" again after each restart or exclusion. It needs about {size(self.memory_bytes)} of memory and"
            f" {size(self.disk_bytes)} of disk. That was measured here on generated patients, and allows for the"
            f" cohort's cap of {self.cap:,} patients."
        )


def timetable_of(study: Study, measured: Measured, cap: int, policy: Policy) -> Timetable:
    releases, seconds = releases_of(study), {}
    for release in releases:
        pace = measured.paces[release.name]
        work = release.steps * pace.fixed_seconds + _most_visits(release, study, cap) * pace.patient_seconds
        seconds[release.name] = policy.reply_margin * work
    features = cap * measured.feature_bytes
    return Timetable(
        cap=cap,
        reply_seconds=seconds,
        load_seconds=policy.reply_margin * (cap * _LOAD_SECONDS + features / _LOAD_BYTES_A_SECOND),
        total_seconds=sum(
            release.calls * rounded_up(seconds[release.name], policy.reply_step_seconds) for release in releases
        ),
        memory_bytes=measured.memory_bytes + min(features, IN_MEMORY_BYTES) + _message_bytes(releases),
        disk_bytes=features + max(features - IN_MEMORY_BYTES, 0),
    )


def _most_visits(release: Release[Any], study: Study, cap: int) -> float:
    """How often a reply looks at a patient of a full cohort: the mean, and three standard deviations."""
    shares = {Part.HELD_OUT: study.held_out_share, Part.TRAINING: 1 - study.held_out_share, Aside.LEFT_OUT: 1.0}
    mean = cap * release.steps * release.sampling * sum(shares[part] for part in release.parts)
    return min(mean + 3 * math.sqrt(mean), cap * release.steps)


def _message_bytes(releases: Sequence[Release[Any]]) -> int:
    return _COPIES * 8 * max(release.size + release.parameters for release in releases)


def rounded_up(seconds: float, step: float) -> float:
    return step * max(math.ceil(seconds / step), 1) if step else seconds


def least_needs(study: Study, policy: Policy) -> tuple[float, float]:
    """The seconds and bytes that the study takes with no patients at all. Nothing is run to find them."""
    releases, step = releases_of(study), policy.reply_step_seconds
    seconds = sum(
        release.calls * rounded_up(release.steps * release.size * _NOISE_SECONDS, step) for release in releases
    )
    return seconds, _BASE_BYTES + _message_bytes(releases)


def check_needs(seconds: float, memory_bytes: float, policy: Policy) -> None:
    if seconds > 3600 * policy.most_hours:
        raise InputError(
            f"The study's replies take {duration(seconds)}; this site's policy allows {policy.most_hours:g} hours"
            " (most_hours)."
        )
    if memory_bytes > 1e9 * policy.most_memory_gb:
        raise InputError(
            f"The study needs {size(memory_bytes)} of memory; this site's policy allows {policy.most_memory_gb:g} GB"
            " (most_memory_gb)."
        )


def duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{math.ceil(seconds)} seconds" if seconds > 1 else "1 second"


def size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{math.ceil(count / 1e6)} MB"
