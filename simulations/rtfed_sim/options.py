"""What a simulation can be asked for."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from rtfed.errors import InputError
from rtfed.federation.arms import ALL_ARMS

MOST_SITES = 256
MOST_REPEATS = 1000


class Split(StrEnum):
    EVEN = "even"
    UNEVEN = "uneven"
    """The largest site is about four times the smallest."""
    SKEWED = "skewed"
    """Even sizes, with the smallest targets at the first site and the largest at the last."""


class Runtime(StrEnum):
    PROCESS = "process"
    NETWORK = "network"
    """A real server and real clients, as processes on loopback."""


@dataclass(frozen=True, kw_only=True)
class Options:
    data: Path | None = None
    test_data: Path | None = None
    settings_folder: Path | None = None
    sites: int | str = 4
    """How many to deal the patients to, or the header of the column that names each one's real centre."""
    min_patients: int = 1
    split: Split = Split.EVEN
    styles: bool = False
    sweep: tuple[float, ...] = ()
    arms: tuple[str, ...] = ALL_ARMS
    folds: int | None = None
    repeats: int = 1
    seed: int = 0
    runtime: Runtime = Runtime.PROCESS

    def __post_init__(self) -> None:
        if not self.arms or not set(self.arms) <= set(ALL_ARMS):
            raise InputError(f'--arms is "{",".join(self.arms)}"; choose among {", ".join(ALL_ARMS)}.')
        for option, choices in (("split", Split), ("runtime", Runtime)):
            if getattr(self, option) not in list(choices):
                raise InputError(f'--{option} is "{getattr(self, option)}"; choose among {", ".join(choices)}.')
        if self.real_centres and (self.data is None or self.split != Split.EVEN):
            raise InputError(f'--sites "{self.sites}" names a column, so it needs --data and takes no --split.')
        if self.min_patients != 1 and not self.real_centres:
            raise InputError("--min-patients leaves out real centres, so --sites must name their column.")
        if not 1 <= self.repeats <= MOST_REPEATS:
            raise InputError(f"--repeats is {self.repeats}; expected 1 to {MOST_REPEATS}.")
        if isinstance(self.sites, int) and not 1 <= self.sites <= MOST_SITES:
            raise InputError(
                f"--sites is {self.sites}; expected 1 to {MOST_SITES}, and no more than there are patients."
            )
        if self.folds is not None and self.folds < 2:
            raise InputError("--folds needs at least 2.")
        if self.test_data and self.folds:
            raise InputError("Give --test-data or --folds, not both.")
        if self.test_data and not self.data:
            raise InputError("--test-data needs --data.")

    @property
    def real_centres(self) -> bool:
        return isinstance(self.sites, str)

    @property
    def simulated_data(self) -> bool:
        return self.data is None or self.styles
