"""The survival task."""

from rtfed.tabular.endpoints import EndpointTask
from rtfed.tasks.survival import model
from rtfed.tasks.survival.methods.histogram import METRIC
from rtfed.tasks.survival.settings import Settings


class Survival(EndpointTask[Settings]):
    name = "survival"
    main_metric = METRIC
    prediction_files = ("predictions.csv", "explanations.csv", "what-if.csv", "tables/listed.csv")
    methods = staticmethod(model.time_models)

    def defaults(self, *, private: bool) -> Settings:
        return Settings(noisy=private)

    def shows_centres(self, settings: Settings) -> bool:
        stratified = not settings.noisy and any(analysis.baseline == "centre" for analysis in settings.models)
        return stratified or super().shows_centres(settings)


TASK = Survival()
