"""The describe task."""

import math
from collections.abc import Sequence

from rtfed.federation.task import StandardTask
from rtfed.privacy.release import Reason
from rtfed.schema.derived import Clinical
from rtfed.tabular import describing, flow
from rtfed.tabular.rows import Row, column_notices
from rtfed.tasks.describe import model
from rtfed.tasks.describe.settings import Organs, Settings


class Describe(StandardTask[Settings, Row, model.Model]):
    name = "describe"
    main_metric = model.METRIC
    feature_fields = Organs
    features_type = Row
    model_type = model.Model
    prediction_files = ("predictions.csv", "explanations.csv", "tables/unusual.csv")
    study_files = describing.FILES
    arms = ("alone", "pooled", "federated", "private")
    describes = True

    def defaults(self, *, private: bool) -> Settings:
        return Settings(noisy=private)

    def reads(self, settings: Settings) -> list[str]:
        doses = [f"The DVHs of: {', '.join(settings.organs)}"] if settings.organs else []
        return [f"The columns: {', '.join(settings.table.columns | settings.columns) or 'none'}", *doses]

    def reason(self, row: Clinical, settings: Settings, /, *, other_course: bool) -> Reason | None:
        return flow.reason_of(row, settings, other_course=other_course, needed=()) if settings.count_left_out else None

    def notices(self, patients: Sequence[Row], settings: Settings) -> list[str]:
        organs = [
            f"{count} of the {len(patients)} patients here have no usable DVH of {organ}, and are not in its band."
            for index, organ in enumerate(settings.organs)
            if (count := sum(math.isnan(row.doses_gy[index, 0]) for row in patients))
        ]
        return [*column_notices(patients, settings, list(settings.columns)), *organs]


TASK = Describe()
