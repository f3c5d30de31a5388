"""A site's own limits. No study can loosen them."""

from typing import Literal

from pydantic import Field

from rtfed.schema.documents import Document
from rtfed.schema.study import Study
from rtfed.studies.registry import DEFAULT_DELTA


class Policy(Document):
    format: Literal[1] = 1
    delta: float = Field(DEFAULT_DELTA, ge=1e-12, le=1e-3)
    study_epsilon: float = Field(8.0, gt=0)
    """The most that one study may cost."""
    lifetime_epsilon: float = Field(16.0, gt=0)
    """The most that all studies together may cost one patient."""
    allow_shared_noise: bool = False
    """Whether a study may set `honest_sites` above 1."""
    allow_no_noise: bool = False
    reply_step_seconds: float = Field(0.5, ge=0, le=3600)
    """Every reply's time is a multiple of this. With 0 no reply is held back, and its time tells of the patients."""
    reply_margin: float = Field(3.0, ge=1, le=1000)
    """A reply's time allows for a full cohort, each of whom takes this many times as long as a generated patient."""
    most_hours: float = Field(48.0, gt=0)
    """That the replies of one study may take together."""
    most_memory_gb: float = Field(8.0, gt=0)

    def objection(self, study: Study) -> str:
        """Why it does not allow the study, if so."""
        if not study.private and not self.allow_no_noise:
            return "The study adds no noise, which this site's policy does not allow (allow_no_noise)."
        if study.private and study.epsilon > self.study_epsilon:
            return f"The study's epsilon is {study.epsilon:g}; this site allows {self.study_epsilon:g}."
        if study.private and study.honest_sites > 1 and not self.allow_shared_noise:
            return "The study shares its noise, which this site's policy does not allow (allow_shared_noise)."
        return ""
