"""The kbp task."""

from pathlib import Path

from rtfed.federation.task import Task
from rtfed.schema.scores import Metric
from rtfed.tasks.kbp import demo, model, predict, report
from rtfed.tasks.kbp.features import Features, features_of
from rtfed.tasks.kbp.methods.scoring import METRIC
from rtfed.tasks.kbp.model import Model
from rtfed.tasks.kbp.settings import Settings
from rtfed.voxel_dose.anatomy import Anatomy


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
    releases = staticmethod(model.releases)
    fit = staticmethod(model.fit)
    adapt = staticmethod(model.adapt)
    score = staticmethod(model.score)
    prediction = staticmethod(predict.prediction)
    predict = staticmethod(predict.predict)
    report = staticmethod(report.report)
    demo = staticmethod(demo.demo)

    def defaults(self, *, private: bool) -> Settings:
        if private:
            return Settings(steps=25, rate=0.04, whitening="phantoms", resolution=2)
        return Settings(steps=40, rate=0.025, whitening="cohort", resolution=12)

    def metric(self, settings: Settings) -> Metric:
        return METRIC

    def reads(self, settings: Settings) -> list[str]:
        return [
            "The contours of the body and the targets, and the targets' prescriptions",
            f"The contours and planned DVHs of: {', '.join(settings.organs)}",
        ]

    def feature_settings(self, settings: Settings) -> Anatomy:
        return settings.anatomy


TASK = Kbp()
