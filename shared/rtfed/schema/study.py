"""The study file. A study is data, never code."""

from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, StringConstraints, field_validator, model_validator

from rtfed.schema.columns import Column, TableSchema
from rtfed.schema.documents import Document

MAX_SITES = 256
MAX_ENTRIES = 20_000
"""In `table`, and in `settings`: levels, codes and all else that is listed. It bounds the time to check them."""
_DEPTH_OF_A_COLUMN = 2

Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
"""Of a site, a cohort or a task."""
Prose = Annotated[str, StringConstraints(max_length=4000, pattern=r"^(?:[^\p{Cc}\u202a-\u202e\u2066-\u2069]|[\n\t])*$")]
"""Free of the control characters with which a text could hide part of what an admin is shown."""
Digest = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]


class Study(Document):
    format: Literal[1] = 1
    task: Name
    title: Prose = ""
    purpose: Prose = ""
    responsible: Prose = ""
    ethics_reference: Prose = ""
    recipients: Prose = ""
    cohort: Name | None = None
    """By default, the cohort named after the task."""
    sites: tuple[Name, ...] = Field((), max_length=MAX_SITES)
    """By default, all that are enrolled."""
    privacy: Literal["private", "none"] = "private"
    epsilon: float = Field(4.0, ge=0.01, le=1000, strict=True)
    honest_sites: int = Field(1, ge=1, le=MAX_SITES, strict=True)
    honest_majority: bool = Field(False, strict=True)
    """What a file's `honest_sites = "majority"` sets. See `among`."""
    stop_if_hopeless: bool = Field(True, strict=True)
    """Whether a private study ends at its first noisy count, if that shows that it cannot answer."""
    held_out: float = Field(0.2, ge=0, le=1, strict=True)
    """The share of each site's patients kept for scoring."""
    start_from: Digest | None = None
    """The SHA-256 of the model file that training starts from, or that is evaluated."""
    start_is_public: bool = Field(False, strict=True)
    """The coordinator's word that this model has seen only generated or public patients."""
    evaluate_only: bool = Field(False, strict=True)
    """Nothing is trained, and every patient is held out."""
    table: TableSchema = Field(default_factory=TableSchema)
    """The clinical columns. A task whose settings have a field `table` finds them there."""
    settings: dict[str, JsonValue] = Field(default_factory=dict)
    """The task's settings, where they differ from its defaults."""

    @model_validator(mode="before")
    @classmethod
    def _majority_is_at_least_two(cls, content: object) -> object:
        if isinstance(content, dict) and isinstance(word := content.get("honest_sites"), str):
            if word.strip().lower() != "majority":
                raise ValueError('honest_sites is a whole number without quotation marks, or "majority"')
            return content | {"honest_sites": 2, "honest_majority": True}
        return content

    @field_validator("table", "settings", mode="before")
    @classmethod
    def _is_bounded(cls, content: object) -> object:
        if (entries := _entries(content)) > MAX_ENTRIES:
            raise ValueError(
                f"it is past the limits: it lists {entries:,} levels, codes and other entries, and a site takes"
                f" {MAX_ENTRIES:,}. Declare only the columns that the study uses"
            )
        return content

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if len(set(self.sites)) < len(self.sites):
            raise ValueError("a site is named twice in sites")
        if self.start_from is None and (self.evaluate_only or self.start_is_public):
            raise ValueError("evaluate_only and start_is_public need start_from, the SHA-256 of the model file")
        return self

    def among(self, sites: int) -> Self:
        """The study as it runs at this many sites, where a majority has become a number."""
        if not self.honest_majority:
            return self
        return self.model_copy(update={"honest_sites": sites // 2 + 1, "honest_majority": False})

    @property
    def held_out_share(self) -> float:
        return 1.0 if self.evaluate_only else self.held_out

    @property
    def private(self) -> bool:
        return self.privacy == "private"

    @property
    def arm(self) -> str:
        return "private" if self.private else "federated"

    @property
    def cohort_name(self) -> str:
        return self.cohort or self.task


def _entries(content: object) -> int:
    """A column's own keys do not count, since an offer spells out those that a file leaves at their defaults."""
    count, waiting = 0, [(content, 0)]
    while waiting:
        value, depth = waiting.pop()
        if isinstance(value, list | tuple):
            count += len(value)
            waiting += [(item, depth + 1) for item in value]
        elif isinstance(value, dict):
            if depth != _DEPTH_OF_A_COLUMN or len(value) > len(Column.model_fields):
                count += len(value)
            waiting += [(item, depth + 1) for item in value.values()]
    return count
