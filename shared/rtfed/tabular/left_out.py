"""Each site's score of a model that was fitted at the other sites."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Sites
from rtfed.privacy.release import EVERYONE, Release
from rtfed.scores.groups import Sums
from rtfed.tabular.models import Method, problem_of, validation_of
from rtfed.tabular.other_sites import OtherSites, by_site
from rtfed.tabular.rows import Row
from rtfed.tabular.settings import EndpointSettings

_SITE_SCORES_SHARE = 0.2
_OTHERS = "other sites"


def releases(method: Method, settings: EndpointSettings) -> list[Release[Row]]:
    if not settings.leave_one_site_out:
        return []
    others = problem_of(method, _OTHERS, noisy=settings.noisy)
    needed = [*method.releases(others, findings=False), _site_scoring(method, settings)]
    return [by_site(release, times=settings.leave_one_site_out) for release in needed]


def measure(method: Method, settings: EndpointSettings, federation: Sites, sites: Sequence[str]) -> FloatArray:
    """(site, 2): the score and its standard error."""
    sites = sites[: settings.leave_one_site_out] if settings.findings and len(sites) > 1 else []
    return np.reshape([_left_out(method, settings, federation, site) for site in sites], (-1, 2))


def _site_scoring(method: Method, settings: EndpointSettings) -> Release[Row]:
    name, share = f"{method.endpoint.name}, {_OTHERS}: scores", _SITE_SCORES_SHARE * method.endpoint.share
    histogram = validation_of(method, settings).held_out(noisy=settings.noisy).histogram
    return replace(histogram, name=name, share=share, parts=EVERYONE, by_site=True)


def _left_out(method: Method, settings: EndpointSettings, federation: Sites, site: str) -> tuple[float, float]:
    fit = method.fit(problem_of(method, _OTHERS, noisy=settings.noisy), OtherSites(federation, site), findings=False)
    total = federation.sum_by_site(_site_scoring(method, settings), fit.weights)[site]
    validation = validation_of(method, settings)
    main = validation.scores(Sums(total), fit.weights, reported=True).get(validation.metric.name)
    return (main.value, main.error) if main and main.error is not None else (math.nan, math.nan)
