"""What comes back from one round."""

from dataclasses import dataclass, field
from typing import Protocol

from rtfed.arrays import Words
from rtfed.schema.messages import Packet, Request

ALL_SITES = "*"
"""Stands for the sites together. No site can have this name."""


@dataclass(frozen=True, eq=False)
class Sum:
    words: Words
    noise_sd: float


@dataclass(frozen=True)
class Sums:
    by_site: dict[str, Sum]
    """For a masked release, one sum under `ALL_SITES`."""
    receipts: dict[str, str] = field(default_factory=dict)


class Rounds(Protocol):
    """A courier, or a journal in front of one."""

    def sums(self, packet: Packet[Request], size: int, *, by_site: bool) -> Sums: ...
