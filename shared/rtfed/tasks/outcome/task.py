"""The outcome task."""

from rtfed.scores.binary import AUC
from rtfed.tabular.endpoints import EndpointTask
from rtfed.tasks.outcome import model
from rtfed.tasks.outcome.settings import Settings


class Outcome(EndpointTask[Settings]):
    name = "outcome"
    main_metric = AUC
    prediction_files = ("predictions.csv", "explanations.csv", "tables/listed.csv")
    methods = staticmethod(model.classifiers)

    def defaults(self, *, private: bool) -> Settings:
        return Settings(noisy=private)


TASK = Outcome()
