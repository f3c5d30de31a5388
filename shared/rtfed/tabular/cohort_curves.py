"""The curves of a validation cohort, beside those of the cohort on which the model was developed."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Sites, Total
from rtfed.privacy.release import HELD_OUT, Release
from rtfed.report.page import Block, Heading, Text
from rtfed.scores import incidence, kaplan_meier
from rtfed.scores.kaplan_meier import COMPETING, EVENT, Band
from rtfed.tabular import curve_pages, summary
from rtfed.tabular.models import Model
from rtfed.tabular.rows import Row
from rtfed.tabular.settings import EndpointSettings, Follow
from rtfed.tabular.times import Counting, Ending

_SHARE = 0.1


def endings_of(settings: EndpointSettings) -> Sequence[Ending]:
    """One for each model, if they are of a time to an event."""
    return getattr(settings, "endings", ())


def releases(settings: EndpointSettings) -> list[Release[Row]]:
    return [
        replace(counting.release(f"{endpoint.name}: curve", share=_SHARE * endpoint.share), parts=HELD_OUT)
        for endpoint, counting in zip(settings.endpoints, _countings(settings, noisy=settings.noisy), strict=False)
    ]


def measure(federation: Sites, settings: EndpointSettings) -> FloatArray:
    """As `Model.curve`."""
    pairs = zip(_countings(settings, noisy=settings.noisy), releases(settings), strict=True)
    packed = [counting.packed(counting.found(federation.sum(release))) for counting, release in pairs]
    longest = max(map(len, packed), default=0)
    return np.array([np.pad(one, (0, longest - len(one)), constant_values=np.nan) for one in packed])


def curve_of(counts: Total, cause: int | None, stated: Sequence[int], patients: float = math.inf) -> Band:
    """As a report may give it: the cumulative incidence of a `cause`, or without one the Kaplan-Meier curve."""
    most = math.inf if math.isnan(patients) else max(patients, 0)
    if cause is None:
        return kaplan_meier.reported(counts.value, stated, counts.noise_sd, patients=most)
    return incidence.reported(counts.value, cause, stated, counts.noise_sd, patients=most)


def causes_of(ending: Ending) -> dict[int | None, str]:
    """With their labels: the curves to draw. One less a Kaplan-Meier curve would overstate an event that has rivals."""
    if len(ending.labels) == 1:
        return {None: ending.labels[0]}
    return dict(zip((EVENT, COMPETING), ending.labels, strict=True))


def blocks(settings: EndpointSettings, cohorts: Mapping[str, Model]) -> list[Block]:
    """`cohorts` are by label."""
    if not isinstance(settings, Follow):
        return []
    found: list[Block] = []
    for index, (endpoint, ending) in enumerate(zip(settings.endpoints, endings_of(settings), strict=True)):
        stored = {
            label: (*kept, summary.patient_count(settings, cohort.total))
            for label, cohort in cohorts.items()
            if cohort.curve.size
            and (kept := _countings(settings, noisy=cohort.noisy)[index].stored(cohort.curve[index]))
        }
        if not stored:
            continue
        found.append(Heading(f"The cohorts' time to {ending.labels[0]}"))
        for cause, event in causes_of(ending).items():
            curves = {
                label: (grid, curve_of(counts, cause, kaplan_meier.points_at(grid, settings.years), patients))
                for label, (grid, counts, patients) in stored.items()
            }
            name = f"{endpoint.name}-cohorts{'-competing' if cause == COMPETING else ''}"
            found += [Text(f"The competing event is {event}.")] if cause == COMPETING else []
            found += [
                curve_pages.curve_plot(curves, {}, name=name),
                curve_pages.curve_table(name, curves, settings.years),
            ]
        medians = {
            label: kaplan_meier.median_follow_up_days(counts.value, grid, counts.noise_sd)
            for label, (grid, counts, _) in stored.items()
        }
        found += curve_pages.follow_up_blocks(f"{endpoint.name}-follow-up", medians)
    return found


def _countings(settings: EndpointSettings, *, noisy: bool) -> list[Counting]:
    if not isinstance(settings, Follow):
        return []
    return [Counting(settings, ending, noisy=noisy) for ending in endings_of(settings)]
