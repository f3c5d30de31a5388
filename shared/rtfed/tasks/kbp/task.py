"""The kbp task."""

from functools import partial
from pathlib import Path

from rtfed.arrays import FloatArray
from rtfed.errors import InputError
from rtfed.federation.protocol import Federation
from rtfed.federation.task import Task
from rtfed.learners.counting import count_release, patient_count
from rtfed.phantoms.planned import phantom_records
from rtfed.privacy.release import Release
from rtfed.schema.patient import Record
from rtfed.schema.scores import Metric
from rtfed.tasks.kbp import band, desk, familiarity, pages, scoring, tradeoffs
from rtfed.tasks.kbp.features import Features, features_of
from rtfed.tasks.kbp.model import KINDS, Model, curves, weight_count
from rtfed.tasks.kbp.settings import Settings
from rtfed.voxel_dose.anatomy import Anatomy

_COUNT = count_release(share=1)
_DEMO_PATIENTS = 200
_FITTED_AWAY = {"voxel": 16.0, "net": 19.0, "paper": 9.0}
"""A model fits its own patients better than new ones, by about this many patients' worth; the band allows for it."""


class Kbp(Task[Settings, Features, Model]):
    name = "kbp"
    study_file = Path(__file__).with_name("study.toml")
    features_type = Features
    model_type = Model
    prediction_files = ()
    patient_files = (
        *("dvh.csv", "plan-check.csv", "objectives.csv", "trade-offs.csv", "trade-off-objectives.csv"),
        *("tables/organs.csv", "tables/objectives.csv", "tables/targets.csv"),
    )
    starts_from_a_model = True
    features = staticmethod(features_of)
    score = staticmethod(scoring.score)
    predict = staticmethod(desk.deliver)
    report = staticmethod(pages.report)

    def defaults(self, *, private: bool) -> Settings:
        if private:
            return Settings(steps=25, rate=0.04, whitening="phantoms", resolution=2)
        return Settings(steps=40, rate=0.025, whitening="cohort", resolution=12)

    def metric(self, settings: Settings) -> Metric:
        return scoring.METRIC

    def reads(self, settings: Settings) -> list[str]:
        return [
            "The contours of the body and the targets, and the targets' prescriptions",
            f"The contours and planned DVHs of: {', '.join(settings.organs)}",
        ]

    def feature_settings(self, settings: Settings) -> Anatomy:
        return settings.anatomy

    def releases(self, settings: Settings) -> list[Release[Features]]:
        training = KINDS[settings.model].releases(settings)
        around = [_band_release(settings), familiarity.release(settings), tradeoffs.release(settings)]
        return [_COUNT, *training, *around, *scoring.releases(settings)]

    def fit(self, federation: Federation, settings: Settings) -> Model:
        start = federation.start
        if start is not None and (settings.model == "paper" or start.weights.shape != (weight_count(settings),)):
            raise InputError(
                'A kbp study starts only from a "voxel" or "net" model of its organs, and trains such a one.'
            )
        patients = patient_count(federation, _COUNT)
        weights = KINDS[settings.model].fit(federation, settings, patients)
        return _completed(federation, weights, patients, settings)

    def adapt(self, model: Model, local: Federation, settings: Settings) -> Model:
        patients = patient_count(local, _COUNT)
        weights = KINDS[settings.model].adapt(model.weights, local, settings, patients)
        return _completed(local, weights, patients, settings)

    def demo(self, settings: Settings, seed: int) -> list[Record]:
        return phantom_records(settings.organs, settings.prescriptions_gy, count=_DEMO_PATIENTS, seed=seed)


def _band_release(settings: Settings) -> Release[Features]:
    return band.release(partial(curves, settings), weight_count(settings), settings)


def _completed(federation: Federation, weights: FloatArray, patients: float, settings: Settings) -> Model:
    terms = band.fit(federation, _band_release(settings), weights, patients, settings)
    correlation = tradeoffs.fit(federation, weights, terms, patients, settings)
    terms = band.widened(terms, 1 + _FITTED_AWAY[settings.model] / patients)
    return Model(weights, terms, familiarity.fit(federation, settings), correlation)


TASK = Kbp()
