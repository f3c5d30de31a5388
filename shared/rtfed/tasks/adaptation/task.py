"""The adaptation task."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

import numpy as np

from rtfed.federation.task import StandardTask
from rtfed.schema.patient import Record
from rtfed.schema.scores import Metric
from rtfed.tasks.adaptation.methods import scoring
from rtfed.tasks.adaptation.methods.courses import Course
from rtfed.tasks.adaptation.model import Model
from rtfed.tasks.adaptation.settings import DOSE, GEUDS, OUTCOMES, Columns, Settings


class Adaptation(StandardTask[Settings, Course, Model]):
    name = "adaptation"
    feature_fields = Columns
    features_type = Course
    model_type = Model
    predicts_a_dose = True
    prediction_files = ("predictions.csv", "curves.csv")
    patient_files = ("tables/doses.csv",)
    demo_settings: Mapping[str, str] = MappingProxyType({"score_by": "truth"})

    def defaults(self, *, private: bool) -> Settings:
        if private:
            return Settings(all_moments=False, scaling_steps=6, steps=40, clip=2.4, dose_bin=3)
        return Settings(all_moments=True, scaling_steps=10, steps=40, clip=100.0, dose_bin=1)

    def metric(self, settings: Settings) -> Metric:
        return scoring.paired(settings).metric

    def reads(self, settings: Settings) -> list[str]:
        return [
            f"At each visit, in weeks 0, 2, 4 and 6: {', '.join((*settings.columns, *GEUDS, DOSE))}",
            f"The outcomes: {', '.join(OUTCOMES)}",
        ]

    def notices(self, patients: Sequence[Course], settings: Settings) -> list[str]:
        seen = {column for course in patients for column in np.nonzero(np.isfinite(course.markers))[1].tolist()}
        absent = [name for column, name in enumerate(settings.columns) if column not in seen]
        return [f"No patient here has a value of {name}; each counts as typical in it." for name in absent]

    def demo(self, settings: Settings, seed: int) -> list[Record]:
        sites = self.demo_sites(settings, seed)
        return [record for records in sites.training.values() for record in records]


TASK = Adaptation()
