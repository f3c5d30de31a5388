"""The outcome task."""

from pathlib import Path

from rtfed.schema.patient import Record
from rtfed.schema.scores import Metric
from rtfed.scores.binary import AUC
from rtfed.tabular import demo
from rtfed.tabular.endpoints import EndpointTask
from rtfed.tasks.outcome import pages
from rtfed.tasks.outcome.classifier import Classifier, classifiers
from rtfed.tasks.outcome.settings import NoisySettings, Settings


class Outcome(EndpointTask[Settings]):
    name = "outcome"
    prediction_files = ("predictions.csv", "explanations.csv", "tables/listed.csv")
    study_file = Path(__file__).with_name("study.toml")
    predict = staticmethod(pages.deliver)
    report = staticmethod(pages.report)

    def defaults(self, *, private: bool) -> Settings:
        return NoisySettings() if private else Settings()

    def metric(self, settings: Settings) -> Metric:
        return AUC

    def methods(self, settings: Settings) -> list[Classifier]:
        return classifiers(settings)

    def demo(self, settings: Settings, seed: int) -> list[Record]:
        return demo.records(settings, [], seed)


TASK = Outcome()
