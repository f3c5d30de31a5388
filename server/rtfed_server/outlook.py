"""What a study would take from the sites, and what it should give, as far as that is known before any is asked."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rtfed.errors import InputError
from rtfed.privacy.budget import PrivacyBudget
from rtfed.report.page import Table
from rtfed.report.privacy import budget_table, epsilon_in_words
from rtfed.schema.study import Study
from rtfed.studies.forecast import Assumed, forecast
from rtfed.studies.forecast_words import forecast_remarks, forecast_table
from rtfed.studies.registry import budget_of, load_task, settings_of
from rtfed.wire.messages import FEWEST_WITHOUT_NOISE

_SOUGHT = ("purpose", "responsible", "ethics_reference", "recipients")


@dataclass(frozen=True)
class Outlook:
    sites: int
    patients: int
    """At all sites together. Without their sizes it is 0, and there is no forecast."""
    forecast: Sequence[Sequence[str]]
    """The rows of a table, the first with its headings."""
    remarks: Sequence[str]
    reads: Sequence[str]
    """What the task uses of each patient, inside their site."""
    rounds: int
    guarantee: str
    releases: Table


def outlook(study: Study, count: int, sizes: Sequence[int], assumed: Assumed) -> Outlook:
    """At `count` sites. Where a study samples its patients, the accounting can take seconds."""
    budget, forecasts = _budget(study, count), forecast(study, sizes, assumed) if sizes else []
    return Outlook(
        sites=count,
        patients=sum(sizes),
        forecast=forecast_table(study, forecasts, count),
        remarks=list(forecast_remarks(study, forecasts)) if sizes else [],
        reads=load_task(study.task).reads(settings_of(study)),
        rounds=budget.most_rounds,
        guarantee=epsilon_in_words(budget),
        releases=budget_table(budget),
    )


def usual_sites(study: Study) -> int:
    """For a plan or a rehearsal that is told no number."""
    return len(study.sites) or max(4, study.honest_sites)


def left_blank(study: Study) -> list[str]:
    """The keys of those texts that the sites' admins will look for, and not find."""
    return [field for field in _SOUGHT if not getattr(study, field).strip()]


def plan_lines(study: Study, count: int) -> Iterator[str]:
    """For this many sites."""
    budget = _budget(study, count)
    yield f"The study is valid. It takes at most {budget.most_rounds} rounds.\n{epsilon_in_words(budget)}\n"
    width = max(map(len, ("Release", *budget.allowances)))
    yield f"{'Release':<{width}}  Numbers  Times  Noise in the total of {count} sites, in patients' worth"
    for name, item in budget.allowances.items():
        noise = item.noise_sd / item.bound * (1 if item.release.by_site else count**0.5)
        remark = " (for each site)" if item.release.by_site else ""
        yield f"{name:<{width}}  {item.release.size:>7}  {item.release.calls:>5}  {noise:.1f}{remark}"
    if blank := left_blank(study):
        yield f"\nThe sites' admins will look for these, which are empty: {', '.join(blank)}."


def _budget(study: Study, count: int) -> PrivacyBudget:
    study = study.among(count)
    if count < (fewest := study.honest_sites if study.private else FEWEST_WITHOUT_NOISE):
        raise InputError(f"The study needs at least {fewest} sites.")
    return budget_of(study)
