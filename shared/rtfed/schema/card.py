"""The card of a model file: what the model is, where it comes from, and whether it is private."""

from typing import Final, Literal

from pydantic import JsonValue

from rtfed.schema.documents import Document
from rtfed.schema.study import Digest, Name, Prose, Study

MODEL_FORMAT: Final = 2


class Privacy(Document):
    private: bool
    """Whether the model may leave its owner's hands under the guarantee below."""
    statement: Prose
    epsilon: float | None = None
    delta: float | None = None


class Origin(Document):
    """The model that training started from."""

    sha256: Digest
    sites: tuple[str, ...]
    statement: Prose
    """What it was trained on, and whether it was private."""


class Evidence(Document):
    """A model's main score, beside the untrained model's on the same patients. Errors are standard errors."""

    score: float
    error: float | None = None
    untrained: float | None = None
    gain: float | None = None
    """By how much the model is the better."""
    gain_noise_sd: float = 0.0
    gain_error: float | None = None


class Card(Document):
    format: Literal[1, 2] = MODEL_FORMAT
    """Of the file that it was read from. Format 1 has no checksum over the card."""
    task: Name
    arm: Name
    study: Study
    settings: dict[str, JsonValue]
    """In full, so that the model does not depend on the defaults of the version that reads it."""
    sites: tuple[str, ...]
    privacy: Privacy
    scores: dict[str, float]
    evidence: Evidence | None = None
    patients: int | None = None
    """That it was trained on. In a private study that is known only from a noisy count."""
    patients_noise_sd: float = 0.0
    simulated: bool
    """Whether the patients were generated, or their doses or outcomes altered."""
    generated: bool = False
    """Whether it, and any model it started from, has seen generated patients only."""
    started_from: Origin | None = None
    weights_sha256: Digest | None = None
    """Filled in when the file is written. It is the same for all files with these weights, whatever their cards."""
