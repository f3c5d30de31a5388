"""What became of each structure that may be a target."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class TargetVerdict:
    name: str
    status: Literal["used", "ignored", "doubtful"]
    why: str
    """A clause about "it": "its name gives 70 Gy, but the plan 66 Gy"."""
    proposed_gy: float | None = None
    """What a person would most likely give a doubtful one."""
    against_plan: bool = False
    """The plan contradicts it, so that only the patient's own entry in the mapping can give it another dose."""

    @property
    def is_doubtful(self) -> bool:
        return self.status == "doubtful"

    @property
    def doubt(self) -> str:
        """The cause and the remedy."""
        if self.against_plan:
            return (
                f'"{self.name}" is a target in doubt: {self.why}. In structures.toml, give its dose under this '
                'patient\'s [patients."ID"], or map it to "target" to take the plan\'s (to predict, also --target '
                '"NAME=GY").'
            )
        return (
            f'"{self.name}" may be a target: {self.why}. Give its dose in structures.toml (to predict, also with '
            '--target "NAME=GY"), or "ignore" it there.'
        )


def still_doubtful(
    verdicts: Sequence[TargetVerdict], prescriptions_gy: Sequence[tuple[str, float | None]]
) -> list[TargetVerdict]:
    """`prescriptions_gy` has every structure's name and dose. One that was given after reading settles its doubt."""
    settled = {name for name, gy in prescriptions_gy if gy} - {name for name, gy in prescriptions_gy if not gy}
    return [verdict for verdict in verdicts if verdict.is_doubtful and verdict.name not in settled]


def unsettled(verdicts: Sequence[TargetVerdict], prescriptions_gy: Sequence[tuple[str, float | None]]) -> str | None:
    """Why the patient's targets cannot be used, if any doubt is left."""
    if not (doubtful := still_doubtful(verdicts, prescriptions_gy)):
        return None
    others = ", ".join(f'"{verdict.name}"' for verdict in doubtful[1:6])
    return doubtful[0].doubt + (f" Also in doubt: {others}." if others else "")
