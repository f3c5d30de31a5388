"""Whether a study will answer its question at these sizes, under each kind of trust. See docs/forecast.md."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from statistics import fmean

from rtfed.errors import InputError
from rtfed.federation.forecast import Design, Expected
from rtfed.privacy.budget import MAX_PATIENTS
from rtfed.schema.study import MAX_SITES, Study
from rtfed.studies.registry import budget_of, changed, load_task, settings_of
from rtfed.wire.messages import FEWEST_WITHOUT_NOISE

ERRORS_TO_SHOW = 2.5
"""A gain of this many standard errors is shown in four studies of five, by a one-sided test at 5%."""


class Trust(StrEnum):
    """From the least to the most."""

    OWN_NOISE = "own-noise"
    SHARED_NOISE = "shared-noise"
    EXACT = "exact"


@dataclass(frozen=True, kw_only=True)
class Forecast:
    """For one kind of trust. The fields' names are the keys of the command's JSON."""

    id: Trust
    possible: bool
    """False if the sites are too few for it. Then there are no figures."""
    answers: bool = False
    beats_alone: bool = False
    score: float | None = None
    error: float | None = None
    """Of the score that the study will report. None if it will report none."""
    alone: float
    """The mean over the sites."""
    untrained: float
    sites_that_gain: int = 0
    intervals: Mapping[str, bool]
    patients_needed: int | None = None
    """At these sites together, in the same proportions, for it to answer. None if no number would do."""


@dataclass(frozen=True)
class Assumed:
    """What a user knows of the patients beforehand, as in `Design`."""

    events: float | None = None
    best: float | None = None


USUAL = Assumed()


class Forecaster:
    """For one study at so many sites. It plans the noise once, whatever the sizes."""

    def __init__(self, study: Study, sites: int, assumed: Assumed = USUAL, *, hopeful: bool = False) -> None:
        self._task, self._settings = load_task(study.task), settings_of(study)
        self._sign = 1 if self._task.metric(self._settings).higher_is_better else -1
        self._held_out = study.held_out_share
        allowances = budget_of(study.among(sites)).allowances if study.private else {}
        noise = {name: math.sqrt(sites) * item.noise_sd / item.bound for name, item in allowances.items()}
        self._design = Design(training=0, held_out=0, noise=noise, hopeful=hopeful, **vars(assumed))

    def expect(self, patients: float) -> Expected | None:
        """With this many at all sites together. None if the task makes no forecast."""
        held_out = self._held_out * patients
        return self._task.expect(replace(self._design, training=patients - held_out, held_out=held_out), self._settings)

    def gain(self, score: float, over: float) -> float:
        return self._sign * (score - over)

    def answers(self, patients: float) -> bool:
        """Whether the model will be good enough, and the study's own scores will show it to beat the untrained one."""
        if (expected := self.expect(patients)) is None:
            return False
        enough = (expected.untrained + expected.best) / 2 if expected.enough is None else expected.enough
        is_shown = self.gain(expected.score, expected.untrained) >= ERRORS_TO_SHOW * expected.gain_error
        return is_shown and self.gain(expected.score, enough) >= 0

    def patients_needed(self) -> int | None:
        too_few, enough = 0, MAX_PATIENTS
        if not self.answers(enough):
            return None
        while enough - too_few > 1:
            middle = (too_few + enough) // 2
            too_few, enough = (too_few, middle) if self.answers(middle) else (middle, enough)
        return enough


def site_sizes(text: str, sites: int) -> list[int]:
    """As a person lists them. If the number of `sites` is known, a single size stands for each of them."""
    items = re.split(r"\s*[,;]\s*|\s+", text.strip().rstrip(",;"))
    if not all(re.fullmatch(r"[1-9][0-9]{0,5}", item) for item in items) or len(items) > MAX_SITES:
        raise InputError(
            f'--patients is "{text:.60}"; expected the number at each of up to {MAX_SITES} sites, from 1 to 999999 and'
            " without thousands separators, such as 12,40,90."
        )
    if sites and len(items) not in (1, sites):
        raise InputError(f"--patients gives {len(items)} sizes, and the study has {sites} sites.")
    return [int(item) for item in items] * (sites if sites and len(items) == 1 else 1)


def depends_on_events(study: Study) -> bool:
    """Whether the share of patients who have the event changes the study's forecast."""
    exact = under(study, Trust.EXACT)
    rare, common = (Forecaster(exact, 1, Assumed(events=share)).expect(1000) for share in (0.1, 0.5))
    return rare != common


def trust_of(study: Study) -> Trust:
    if not study.private:
        return Trust.EXACT
    return Trust.SHARED_NOISE if study.honest_sites > 1 else Trust.OWN_NOISE


def under(study: Study, trust: Trust) -> Study:
    """The study with that trust. Shared noise is the study's own if it has some, and else an honest majority's."""
    if trust == trust_of(study):
        return study
    honest_sites = "majority" if trust == Trust.SHARED_NOISE else 1
    privacy = "none" if trust == Trust.EXACT else "private"
    return changed(study, privacy=privacy, honest_sites=honest_sites, honest_majority=False)


def check_best(study: Study, best: float) -> None:
    usual, metric = Forecaster(study, study.honest_sites), load_task(study.task).metric(settings_of(study))
    if expected := usual.expect(1):
        bound = metric.greatest if metric.higher_is_better else 0.0
        if not (usual.gain(best, expected.untrained) > 0 and usual.gain(bound, best) > 0):
            raise InputError(
                f"--best is {best:g}; expected a {metric.label} between {expected.untrained:.3g} and {bound:g}."
            )


def forecast(study: Study, sizes: Sequence[int], assumed: Assumed = USUAL) -> list[Forecast]:
    """`sizes` are each site's usable patients. Empty for an evaluation, and for a task that makes no forecast."""
    if study.evaluate_only:
        return []
    if assumed.best is not None:
        check_best(study, assumed.best)
    by_itself = Forecaster(under(study, Trust.EXACT), 1, assumed)
    if not (alone := [expected for size in sizes if (expected := by_itself.expect(size))]):
        return []
    mean_alone, forecasts = fmean(expected.score for expected in alone), []
    for trust in Trust:
        impossible = Forecast(id=trust, possible=False, alone=mean_alone, untrained=alone[0].untrained, intervals={})
        variant = under(study, trust)
        if len(sizes) < (FEWEST_WITHOUT_NOISE if trust == Trust.EXACT else variant.honest_sites):
            forecasts.append(impossible)
            continue
        together = Forecaster(variant, len(sizes), assumed)
        expected = together.expect(sum(sizes))
        assert expected
        forecasts.append(
            replace(
                impossible,
                possible=True,
                answers=together.answers(sum(sizes)),
                beats_alone=together.gain(expected.score, mean_alone) > 0,
                score=expected.score,
                error=expected.error if math.isfinite(expected.error) else None,
                sites_that_gain=sum(together.gain(expected.score, own.score) > 0 for own in alone),
                intervals=expected.intervals,
                patients_needed=together.patients_needed(),
            )
        )
    return forecasts
