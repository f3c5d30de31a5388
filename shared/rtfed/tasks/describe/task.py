"""The describe task."""

from pathlib import Path

from rtfed.federation.task import Task
from rtfed.schema.scores import Metric
from rtfed.tabular.rows import Row
from rtfed.tasks.describe import demo, features, model, predict, report
from rtfed.tasks.describe.settings import Settings


class Describe(Task[Settings, Row, model.Model]):
    name = "describe"
    study_file = Path(__file__).with_name("study.toml")
    features_type = Row
    model_type = model.Model
    prediction_files = ("predictions.csv", "explanations.csv", "tables/unusual.csv")
    arms = ("alone", "pooled", "federated", "private")
    describes = True
    reads = staticmethod(features.reads)
    feature_settings = staticmethod(features.feature_settings)
    notices = staticmethod(features.notices)
    features = staticmethod(features.features)
    releases = staticmethod(model.releases)
    fit = staticmethod(model.fit)
    adapt = staticmethod(model.adapt)
    score = staticmethod(model.score)
    prediction = staticmethod(predict.prediction)
    predict = staticmethod(predict.predict)
    report = staticmethod(report.report)
    demo = staticmethod(demo.demo)

    def defaults(self, *, private: bool) -> Settings:
        return Settings(noisy=private)

    def metric(self, settings: Settings) -> Metric:
        return model.METRIC


TASK = Describe()
