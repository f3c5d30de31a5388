"""The dose task."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from rtfed.federation.task import Task
from rtfed.phantoms.planned import phantom_records
from rtfed.privacy.release import Release
from rtfed.schema.patient import Patient, Record
from rtfed.schema.scores import Metric
from rtfed.tasks.dose import delivery, model, pages, scoring
from rtfed.tasks.dose.features import Features, features_of
from rtfed.tasks.dose.model import Model
from rtfed.tasks.dose.settings import Convolutional, Inputs, Settings

_DEMO_PATIENTS = 100


class Dose(Task[Settings, Features, Model]):
    name = "dose"
    study_file = Path(__file__).with_name("study.toml")
    features_type = Features
    model_type = Model
    prediction_files = ()
    patient_files = ("dose.csv", "dose.dcm", "dvh.csv", "tables/predicted-dose.csv")
    starts_from_a_model = True
    features = staticmethod(features_of)
    fit = staticmethod(model.fit)
    adapt = staticmethod(model.adapt)
    score = staticmethod(scoring.score)
    predict = staticmethod(delivery.deliver)
    report = staticmethod(pages.report)

    def defaults(self, *, private: bool) -> Settings:
        if private:
            return Settings(
                steps=50,
                rate=0.012,
                whitening="phantoms",
                train_net=False,
                patch=Convolutional(width=4, slices=2, rounds=30, adam_rate=0.0003, averaged=0.5),
                unet=Convolutional(width=8, slices=16, rounds=30, adam_rate=0.0003, averaged=0.5),
            )
        return Settings(
            steps=20,
            rate=0.025,
            whitening="cohort",
            train_net=True,
            patch=Convolutional(width=4, slices=2, rounds=1000, sampling=0.1, adam_rate=0.001, decay=True),
            unet=Convolutional(width=8, slices=16, rounds=2000, sampling=0.03, adam_rate=0.003, decay=True),
        )

    def metric(self, settings: Settings) -> Metric:
        return scoring.METRIC

    def reads(self, settings: Settings) -> list[str]:
        return [
            "The contours of the body and the targets, and the targets' prescriptions",
            f"The contours of: {', '.join(settings.organs)}",
            "The planned dose in the whole body",
            *[f"The planning priorities: {', '.join(settings.priorities)}"] * bool(settings.priorities),
        ]

    def feature_settings(self, settings: Settings) -> Inputs:
        return settings.inputs

    def releases(self, settings: Settings) -> list[Release[Features]]:
        return [*model.releases(settings), scoring.release(settings)]

    def demo(self, settings: Settings, seed: int) -> list[Record]:
        records = phantom_records(settings.organs, settings.prescriptions_gy, count=_DEMO_PATIENTS, seed=seed)
        usual = {name: (least + greatest) / 2 for name, (least, greatest) in settings.priorities.items()}
        return [replace(record, load=partial(_with_priorities, record, usual)) for record in records]


def _with_priorities(record: Record, priorities: dict[str, float]) -> Patient:
    return replace(record.load(), clinical=priorities)


TASK = Dose()
