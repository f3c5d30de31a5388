"""What a study of planned doses is about, and a patient's contours as such a study sees them."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from rtfed.anatomy.names import unsided
from rtfed.dosimetry.geometry import Shape, Targets
from rtfed.planning.engine import LARGEST_HALF_WIDTH_MM
from rtfed.planning.quick_plans import Scene
from rtfed.schema.documents import Document
from rtfed.schema.patient import Imaging, Unusable
from rtfed.schema.study import Name
from rtfed.schema.suitability import suitable_targets

PERCENTS = np.arange(1, 100)
"""Of a structure's volume, at which a DVH is predicted."""
HOTTEST_ORGAN = 1.1
"""No organ is predicted to get more than this, over the patient's highest prescription."""


class Anatomy(Document):
    organs: tuple[Name, ...] = Field(
        ("Brainstem", "SpinalCord", "Parotid_L", "Parotid_R", "Esophagus", "Larynx", "Bone_Mandible"),
        min_length=1,
        max_length=24,
    )
    prescriptions_gy: tuple[Annotated[float, Field(ge=1, le=150)], ...] = Field(
        (70.0, 63.0, 56.0), min_length=1, max_length=8
    )
    beams: int = Field(9, ge=3, le=36, strict=True)
    """Of the quick plans: evenly spaced, the first from the front. For arcs, 18."""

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
        stems = [unsided(organ) for organ in self.organs]
        return [list(dict.fromkeys(stems)).index(organ) for organ in stems]

    def scene_of(self, imaging: Imaging) -> Scene:
        """Raises `Unusable` if the study is not about this patient."""
        grid = imaging.grid
        suitable = suitable_targets(imaging, self.organs, self.prescriptions_gy)
        targets = Targets(grid, [(target.region.voxels(grid), target.prescription_gy or 0.0) for target in suitable])
        if imaging.body is None:
            raise Unusable("there is no body contour.")
        body = Shape(grid, imaging.body.voxels(grid))
        if not body.holds(targets.union.voxels).any():
            raise Unusable("the targets lie outside the body contour.")
        if np.ptp(targets.union.centres_mm, axis=0).max() > LARGEST_HALF_WIDTH_MM:
            raise Unusable(f"the targets span more than {LARGEST_HALF_WIDTH_MM / 10:g} cm. Is there a stray contour?")
        organs = {name: organ.region.voxels(grid) for name in self.organs if (organ := imaging.organ(name))}
        return Scene(targets, body, organs)
