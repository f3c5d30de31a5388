"""The describe task."""

from rtfed.federation.standard import StandardTask
from rtfed.schema.scores import Metric
from rtfed.tabular.rows import Row
from rtfed.tasks.describe import features, model
from rtfed.tasks.describe.settings import Settings


class Describe(StandardTask[Settings, Row, model.Model]):
    name = "describe"
    features_type = Row
    model_type = model.Model
    prediction_files = ("predictions.csv", "explanations.csv", "tables/unusual.csv")
    arms = ("alone", "pooled", "federated", "private")
    describes = True
    reads = staticmethod(features.reads)
    feature_settings = staticmethod(features.feature_settings)
    notices = staticmethod(features.notices)

    def defaults(self, *, private: bool) -> Settings:
        return Settings(noisy=private)

    def metric(self, settings: Settings) -> Metric:
        return model.METRIC


TASK = Describe()
