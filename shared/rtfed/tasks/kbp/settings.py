"""The `[settings]` of a kbp study."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from rtfed.schema.documents import Document
from rtfed.schema.study import Name


class Anatomy(Document):
    organs: tuple[Name, ...] = Field(
        ("Brainstem", "SpinalCord", "Parotid_L", "Parotid_R", "Esophagus", "Larynx", "Bone_Mandible"),
        min_length=1,
        max_length=24,
    )
    prescriptions_gy: tuple[Annotated[float, Field(ge=1, le=150)], ...] = Field(
        (70.0, 63.0, 56.0), min_length=1, max_length=8
    )

    @model_validator(mode="after")
    def _organs_differ(self) -> Self:
        if len(set(self.organs)) < len(self.organs):
            raise ValueError("an organ is named twice in organs")
        return self

    @property
    def reference_gy(self) -> float:
        """The unit in which the models see every dose."""
        return max(self.prescriptions_gy)

    @property
    def groups(self) -> list[int]:
        """For each organ, the number of its group. Left and right share one."""
        unsided = [organ.removesuffix("_L").removesuffix("_R") for organ in self.organs]
        return [list(dict.fromkeys(unsided)).index(organ) for organ in unsided]


class Settings(Anatomy):
    model: Literal["voxel", "paper"] = "voxel"
    steps: int = Field(ge=1, le=2000, strict=True)
    """Of gradient descent, in the voxel model."""
    rate: float = Field(gt=0, le=10, strict=True)
    whitening: Literal["cohort", "phantoms"]
    """Whose geometry the voxel model's inputs are whitened with. Phantoms cost no privacy."""
    resolution: int = Field(ge=1, le=20, strict=True)
    """Cosines by which the paper's model describes each histogram. Under noise, few are better."""
    components: int = Field(3, ge=1, le=10, strict=True)
    """Principal components of each histogram, in the paper's model."""

    @property
    def anatomy(self) -> Anatomy:
        return Anatomy(organs=self.organs, prescriptions_gy=self.prescriptions_gy)
