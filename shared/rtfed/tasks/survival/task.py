"""The survival task."""

from collections.abc import Sequence

from rtfed.scores.kaplan_meier import EVENT
from rtfed.tabular.endpoints import EndpointTask
from rtfed.tabular.rows import Row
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

    def event_counts(self, patients: Sequence[Row], settings: Settings) -> dict[str, tuple[int, int]]:
        counts = {}
        for ending in settings.endings:
            kinds = [kind for kind in map(ending.kind, patients) if kind is not None]
            counts[ending.labels[0]] = kinds.count(EVENT), len(kinds) - kinds.count(EVENT)
        return counts

    def shows_centres(self, settings: Settings) -> bool:
        stratified = not settings.noisy and any(analysis.baseline == "centre" for analysis in settings.models)
        return stratified or super().shows_centres(settings)


TASK = Survival()
