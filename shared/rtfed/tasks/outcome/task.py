"""The outcome task."""

from pathlib import Path

from rtfed.schema.scores import Metric
from rtfed.scores.binary import AUC
from rtfed.tabular.endpoints import EndpointTask
from rtfed.tasks.outcome import demo, model, predict, report
from rtfed.tasks.outcome.settings import Settings


class Outcome(EndpointTask[Settings]):
    name = "outcome"
    prediction_files = ("predictions.csv", "explanations.csv", "tables/listed.csv")
    study_file = Path(__file__).with_name("study.toml")
    methods = staticmethod(model.classifiers)
    prediction = staticmethod(predict.prediction)
    predict = staticmethod(predict.predict)
    report = staticmethod(report.report)
    demo = staticmethod(demo.demo)

    def defaults(self, *, private: bool) -> Settings:
        return Settings(noisy=private)

    def metric(self, settings: Settings) -> Metric:
        return AUC


TASK = Outcome()
