"""Internal-external validation: each site's scores of a model that was fitted at the other sites."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.first_release import replays_first_release
from rtfed.federation.forecast import Design
from rtfed.federation.protocol import Sites
from rtfed.learners import forecast
from rtfed.learners.validation import Validator, at_a_site, scores_name
from rtfed.privacy.release import HELD_OUT, Release
from rtfed.schema.scores import Score, Scores
from rtfed.tabular.models import Method, Model, problem_of
from rtfed.tabular.other_sites import OneSite, OtherSites, by_site, on_everyone
from rtfed.tabular.rows import Row
from rtfed.tabular.settings import EndpointSettings

_SITE_SCORES_SHARE = 0.2
_OTHERS = "other sites"
_NUMBERS = 2 * len(at_a_site(""))
"""For each site: every score of `at_a_site`, and its standard error."""


def releases(method: Method, settings: EndpointSettings) -> list[Release[Row]]:
    if not settings.leave_one_site_out:
        return []
    fitting = method.releases(problem_of(method, _OTHERS, noisy=settings.noisy), findings=False)
    scoring = [
        on_everyone(release) for release in _validation(method, settings).releases() if release.parts == HELD_OUT
    ]
    return [by_site(release, times=settings.leave_one_site_out) for release in (*fitting, *scoring)]


def measure(method: Method, settings: EndpointSettings, federation: Sites, sites: Sequence[str]) -> FloatArray:
    """(site, number), for `scores_by_site` to read."""
    sites = sites[: settings.leave_one_site_out] if settings.findings and len(sites) > 1 else []
    return np.reshape([_left_out(method, settings, federation, site) for site in sites], (-1, _NUMBERS))


def scores_by_site(model: Model, index: int, metric: str) -> dict[str, Scores]:
    """Of one endpoint. A model of the first release has only its `metric`."""
    return {
        site: {
            name: Score(value, error=error)
            for name, (value, error) in zip(at_a_site(metric), numbers.reshape(-1, 2).tolist(), strict=False)
            if math.isfinite(value + error)
        }
        for site, numbers in zip(model.centre_names, model.left_out_scores[index], strict=False)
    }


def expected(design: Design, settings: EndpointSettings, outcomes: forecast.Outcomes, score: float) -> dict[str, bool]:
    """For `Expected.intervals`: whether a site of average size will get its score of the first model."""
    if not (sites := settings.leave_one_site_out):
        return {}
    noise = {name: total / math.sqrt(sites) for name, total in design.noise.items()}
    one_site = Design(training=0, held_out=(design.training + design.held_out) / sites, noise=noise)
    scored = scores_name(f"{settings.endpoints[0].name}, {_OTHERS}")
    error = forecast.expected(one_site, outcomes, score, score, scored=scored, on_all=False).error
    return {"left-out sites": math.isfinite(error)}


def _validation(method: Method, settings: EndpointSettings) -> Validator[Row]:
    others = problem_of(method, _OTHERS, noisy=settings.noisy)
    return method.validation(replace(others, share=_SITE_SCORES_SHARE * others.share))


def _left_out(method: Method, settings: EndpointSettings, federation: Sites, site: str) -> FloatArray:
    fit = method.fit(problem_of(method, _OTHERS, noisy=settings.noisy), OtherSites(federation, site), findings=False)
    if replays_first_release():  # The fit had to draw from `rng` as it did then. The scores now need other sums.
        return np.full(_NUMBERS, np.nan)
    validation = _validation(method, settings)
    scores = validation.score(fit.weights, OneSite(federation, site), reported=True)
    found = [scores.get(name, Score(math.nan)) for name in at_a_site(validation.metric.name)]
    return np.array([(score.value, score.error) for score in found], dtype=float).ravel()
