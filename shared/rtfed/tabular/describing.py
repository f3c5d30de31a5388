"""What a study of endpoints finds out about its patients, apart from any model."""

from typing import TypeVar

from rtfed.federation.protocol import Sites
from rtfed.federation.task import StandardTask
from rtfed.privacy.release import Release
from rtfed.tabular import summary
from rtfed.tabular.models import Model
from rtfed.tabular.rows import Row
from rtfed.tabular.settings import EndpointSettings

S = TypeVar("S", bound=EndpointSettings)

_SUMMARY_SHARE = 0.05


class DescribingTask(StandardTask[S, Row, Model]):
    def patient_releases(self, settings: S) -> list[Release[Row]]:
        return [self._summary(settings)]

    def patients_of(self, federation: Sites, settings: S) -> summary.Summary:
        return summary.measure(federation, self._summary(settings))

    def shows_centres(self, settings: S) -> bool:
        return settings.by_centre or settings.leave_one_site_out > 0

    def _summary(self, settings: S) -> Release[Row]:
        share = _SUMMARY_SHARE * (4 if settings.by_centre else 1)
        return summary.release(settings, share=share, by_site=self.shows_centres(settings))
