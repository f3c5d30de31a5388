"""One model of a time to an event. `tabular.endpoints` takes each of a study's models through its course."""

from rtfed.federation.local import LocalFederation
from rtfed.federation.protocol import Sites
from rtfed.learners.problem import Problem
from rtfed.learners.validation import Validator
from rtfed.privacy.release import Release
from rtfed.tabular.models import Fit
from rtfed.tabular.rows import Row
from rtfed.tasks.survival.features import examples
from rtfed.tasks.survival.methods.hazard import Hazard
from rtfed.tasks.survival.methods.svr import Svr
from rtfed.tasks.survival.methods.validation import HazardValidation, SvrValidation
from rtfed.tasks.survival.settings import Settings


class TimeModel:
    def __init__(self, settings: Settings, index: int) -> None:
        self.settings, self.endpoint, analysis = settings, settings.endpoints[index], settings.models[index]
        self.ending, inputs = settings.endings[index], len(self.endpoint.inputs)
        self.causes = self.ending.labels
        self.regression: Hazard | Svr
        if analysis.method == "hazard":
            self.regression = Hazard(settings, analysis, self.ending, inputs)
        else:
            self.regression = Svr(settings, analysis, inputs)
        self.weight_count = self.regression.layout.size
        self.adapted, self.predict = self.regression.adapted, self.regression.days
        self.example = examples(self.ending, self.endpoint)

    def releases(self, problem: Problem[Row], *, findings: bool) -> list[Release[Row]]:
        return self.regression.releases(problem, findings)

    def fit(self, problem: Problem[Row], federation: Sites, *, findings: bool) -> Fit:
        return self.regression.fit(problem, federation, findings)

    def alone(self, problem: Problem[Row], local: LocalFederation[Row], *, findings: bool) -> Fit:
        return self.regression.alone(problem, local, findings)

    def validation(self, problem: Problem[Row]) -> Validator[Row]:
        if isinstance(self.regression, Hazard):
            return HazardValidation(self.regression, self.settings, problem)
        return SvrValidation(self.regression, self.settings, problem)


def time_models(settings: Settings) -> list[TimeModel]:
    return [TimeModel(settings, index) for index in range(len(settings.models))]
