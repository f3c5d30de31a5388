"""The describe task."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Federation
from rtfed.federation.task import Task
from rtfed.privacy.release import HELD_OUT, Release
from rtfed.schema.patient import Patient, Record, Unusable
from rtfed.schema.scores import Metric, Score, Scores
from rtfed.scores import histograms
from rtfed.tabular import demo, summary
from rtfed.tabular.rows import Row, column_notices, dvh_of, histogram_release, row_of
from rtfed.tasks.describe import model as description
from rtfed.tasks.describe import pages, prediction
from rtfed.tasks.describe.model import COARSE_BINS, PERCENTS, Model, coarse
from rtfed.tasks.describe.settings import NoisySettings, Organs, Settings

METRIC = Metric(
    name="gap_percent",
    label="Gap",
    unit="percentage points",
    higher_is_better=False,
    meaning="The gap is the mean difference between a description's percentages and the patients' true ones, over every"
    " level of a category and every tenth of a number's range.",
)


class Describe(Task[Settings, Row, Model]):
    name = "describe"
    study_file = Path(__file__).with_name("study.toml")
    features_type = Row
    model_type = Model
    prediction_files = ("predictions.csv", "explanations.csv", "tables/unusual.csv")
    arms = ("alone", "pooled", "federated", "private")
    describes = True
    fit = staticmethod(description.fit)
    predict = staticmethod(prediction.deliver)
    report = staticmethod(pages.report)

    def defaults(self, *, private: bool) -> Settings:
        return NoisySettings() if private else Settings()

    def metric(self, settings: Settings) -> Metric:
        return METRIC

    def reads(self, settings: Settings) -> list[str]:
        doses = [f"The DVHs of: {', '.join(settings.organs)}"] * bool(settings.organs)
        return [f"The columns: {', '.join(settings.table.columns | settings.columns) or 'none'}", *doses]

    def feature_settings(self, settings: Settings) -> Organs:
        return Organs(table=settings.table, dvh_sets=settings.dvh_sets, organs=settings.organs)

    def features(self, patient: Patient, settings: Settings, /, *, labelled: bool) -> Row:
        doses_gy = np.full((len(settings.organs), len(PERCENTS)), np.nan)
        for own, organ in zip(doses_gy, settings.organs, strict=True):
            with contextlib.suppress(Unusable):  # The patient is still counted, and `notices` says who lacks what.
                own[:] = dvh_of(patient.imaging, organ).dose_at_percent_gy(PERCENTS)
        return replace(row_of(patient, settings), doses_gy=doses_gy)

    def notices(self, patients: Sequence[Row], settings: Settings) -> list[str]:
        lacking = np.sum([np.isnan(row.doses_gy[:, 0]) for row in patients], axis=0)
        organs = [
            f"{count} of the {len(patients)} patients here have no usable DVH of {organ}, and are not in its band."
            for organ, count in zip(settings.organs, lacking, strict=True)
            if count
        ]
        return [*column_notices(patients, settings, list(settings.columns)), *organs]

    def releases(self, settings: Settings) -> list[Release[Row]]:
        return list(description.releases(settings).values())

    def adapt(self, model: Model, local: Federation, settings: Settings) -> Model:
        return model

    def score(self, model: Model, held_out: Federation, settings: Settings) -> Scores:
        """Outside the plan, so only where the patients are at hand: in a simulation, or at their own site."""
        sums = held_out.sum(replace(summary.release(settings, share=1, by_site=False), parts=HELD_OUT)).value
        counts: FloatArray = np.zeros((0, COARSE_BINS))
        if settings.numbers:
            release = histogram_release("histograms", settings, settings.numbers, bins=COARSE_BINS)
            counts = held_out.sum(replace(release, parts=HELD_OUT)).value.reshape(-1, COARSE_BINS)
        gaps = np.abs(
            _percentages(settings, model.sums[0], coarse(model.histograms)) - _percentages(settings, sums, counts)
        )
        gaps = np.concatenate([gaps[np.isfinite(gaps)], [] if settings.columns else [0.0]])
        return {METRIC.name: Score(float(gaps.mean()), float(sums[0]))} if len(gaps) else {}

    def demo(self, settings: Settings, seed: int) -> list[Record]:
        timed = dict.fromkeys((curves.time, curves.event) for curves in settings.all_curves)
        return demo.records(settings, list(timed), seed, organs=settings.organs)


def _percentages(settings: Settings, sums: FloatArray, counts: FloatArray) -> FloatArray:
    levels = [one.value for one in summary.figures(settings, sums, 0.0) if one.level]
    nothing = np.full(COARSE_BINS - 1, np.nan)
    below = [100 * histograms.cumulative(own)[1:-1] if own.sum() > 0.5 else nothing for own in counts]
    return np.concatenate([levels, *below])


TASK = Describe()
