"""The survival task."""

from pathlib import Path

from rtfed.schema.patient import Record
from rtfed.schema.scores import Metric
from rtfed.tabular import demo
from rtfed.tabular.endpoints import EndpointTask
from rtfed.tasks.survival import pages, prediction
from rtfed.tasks.survival.methods import Hazard, Regression, time_models
from rtfed.tasks.survival.scoring import METRIC
from rtfed.tasks.survival.settings import NoisySettings, Settings


class Survival(EndpointTask[Settings]):
    name = "survival"
    prediction_files = ("predictions.csv", "explanations.csv", "what-if.csv", "tables/listed.csv")
    study_file = Path(__file__).with_name("study.toml")
    predict = staticmethod(prediction.deliver)
    report = staticmethod(pages.report)

    def defaults(self, *, private: bool) -> Settings:
        return NoisySettings() if private else Settings()

    def metric(self, settings: Settings) -> Metric:
        return METRIC

    def methods(self, settings: Settings) -> list[Hazard | Regression]:
        return time_models(settings)

    def shows_centres(self, settings: Settings) -> bool:
        own_baselines = not settings.noisy and any(model.baseline == "centre" for model in settings.models)
        return own_baselines or super().shows_centres(settings)

    def demo(self, settings: Settings, seed: int) -> list[Record]:
        timed = dict.fromkeys((endpoint.time or "", endpoint.event) for endpoint in settings.endpoints)
        return demo.records(settings, list(timed), seed)


TASK = Survival()
