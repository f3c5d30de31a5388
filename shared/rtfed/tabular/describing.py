"""What a study of a table finds out about its patients, apart from any model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from rtfed.federation.first_release import replays_first_release
from rtfed.federation.forecast import Design, Expected
from rtfed.federation.protocol import Sites
from rtfed.federation.task import StandardTask
from rtfed.privacy.release import HELD_OUT, LEFT_OUT, Reason, Release
from rtfed.report.written import METHODS_FILE
from rtfed.schema.derived import Clinical
from rtfed.tabular import cohort_curves, flow, summary
from rtfed.tabular.models import Model
from rtfed.tabular.rows import Row
from rtfed.tabular.settings import EndpointSettings, TableSettings

S = TypeVar("S", bound=EndpointSettings)

FILES = ("figures/flow.svg", "tables/flow.csv", "tables/patients.csv", "tables/missing-values.csv")
"""That a report of the patients may write."""
BY_OUTCOME = "the table by outcome"
_SUMMARY_SHARE, _CONTRAST_SHARE, _FILLED_SHARE = 0.05, 0.025, 0.005
_IN_AN_EVALUATION = 4
"""The factor on those shares where no fit needs the budget."""
_USUAL_EVENTS = 0.3

Plan = dict[str, Release[Any]]
"""By the field of `Summary` that keeps the total."""


def event_of(settings: EndpointSettings) -> summary.Event:
    """That of the first model."""
    return summary.Event.of(settings, settings.endpoints[0].event, getattr(settings.models[0], "level", None))


def plan_of(
    settings: TableSettings, event: summary.Event | None, shares: tuple[float, float, float], *, by_site: bool
) -> Plan:
    """`shares` are those of the first table, of the same by `event`, and of the values that are filled in."""
    plan: Plan = {"sums": summary.release(settings, share=shares[0], by_site=by_site)}
    if event:
        plan["contrast"] = summary.contrast_release(settings, event, share=shares[1])
    if summary.filled_columns(settings):
        plan["filled"] = summary.filled_release(settings, share=shares[2])
    if settings.count_left_out and settings.table.columns:
        plan["reasons"] = flow.left_out_release(settings)
    return plan


def measured(federation: Sites, plan: Plan) -> summary.Summary:
    patients = summary.measure(federation, plan["sums"])
    if replays_first_release():
        return patients
    further: dict[str, Any] = {name: summary.kept(federation.sum(one)) for name, one in plan.items() if name != "sums"}
    return replace(patients, **further)


def gives_the_table_by_outcome(plan: Plan, design: Design) -> bool:
    """For a forecast: whether the smaller of the two groups should stand out of the noise."""
    of_all, of_contrast = (design.noise.get(one.name, 0.0) * one.clip for one in (plan["sums"], plan["contrast"]))
    events = _USUAL_EVENTS if design.events is None else design.events
    fewest = min(events, 1 - events) * (design.training + design.held_out)
    return fewest > max(summary.MEAN_IS_CLEAR * summary.group_noise_sd(of_all, of_contrast), 5)


class DescribingTask(StandardTask[S, Row, Model]):
    study_files = (*FILES, METHODS_FILE, "tables/tripod-ai.csv", "tables/models.csv", "tables/coefficients.csv")

    def patient_releases(self, settings: S) -> list[Release[Row]]:
        return list(self._plan(settings).values())

    def patients_of(self, federation: Sites, settings: S) -> summary.Summary:
        return measured(federation, self._plan(settings))

    def shows_centres(self, settings: S) -> bool:
        return settings.by_centre or settings.leave_one_site_out > 0

    def reason(self, row: Clinical, settings: S, /, *, other_course: bool) -> Reason | None:
        if not settings.count_left_out:
            return None
        outcomes = [[name for name in (one.event, one.time) if name] for one in settings.endpoints]
        has_one = any(all(row.values.get(name) is not None for name in names) for names in outcomes)
        doses = [name for name in settings.table.columns if summary.is_always_there(settings, name)]
        return flow.reason_of(row, settings, other_course=other_course, needed=doses if has_one else outcomes[0])

    def evaluation_releases(self, settings: S) -> Sequence[Release[Any]]:
        own = {release.name for release in self.patient_releases(settings)}
        scores = [release for release in super().evaluation_releases(settings) if release.name not in own]
        return [*self._evaluation_plan(settings).values(), *cohort_curves.releases(settings), *scores]

    def cohort_of(self, model: Model, federation: Sites, settings: S, /) -> Model:
        patients = measured(federation, self._evaluation_plan(settings))
        return replace(model, **vars(patients), curve=cohort_curves.measure(federation, settings))

    def expect(self, design: Design, settings: S, /) -> Expected | None:
        expected: Expected | None = super().expect(design, settings)
        if expected is None:
            return None
        by_outcome = gives_the_table_by_outcome(self._plan(settings), design)
        return replace(expected, intervals={**expected.intervals, BY_OUTCOME: by_outcome})

    def _plan(self, settings: S) -> Plan:
        event = event_of(settings)
        shares = _SUMMARY_SHARE * (4 if settings.by_centre else 1), _CONTRAST_SHARE, _FILLED_SHARE
        plan = plan_of(settings, event, shares, by_site=self.shows_centres(settings))
        return plan if settings.noisy else plan | {"held_out": flow.held_out_release(settings, event)}

    def _evaluation_plan(self, settings: S) -> Plan:
        first, contrast, filled = (_IN_AN_EVALUATION * one for one in (_SUMMARY_SHARE, _CONTRAST_SHARE, _FILLED_SHARE))
        plan = plan_of(settings, event_of(settings), (first, contrast, filled), by_site=settings.by_centre)
        return {field: one if one.parts == LEFT_OUT else replace(one, parts=HELD_OUT) for field, one in plan.items()}
