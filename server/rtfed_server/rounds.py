"""What comes back from one round."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from rtfed.arrays import Words
from rtfed.errors import RtfedError
from rtfed.wire.messages import Packet, Reply, Request

ALL_SITES = "*"
"""Stands for the sites together. No site can have this name."""


@dataclass(frozen=True, eq=False)
class Sum:
    words: Words
    noise_sd: float


Sums = dict[str, Sum]
"""By site. For a masked release, one sum under `ALL_SITES`."""


def added(answers: Iterable[tuple[str, Packet[Any]]], sites: Sequence[str], size: int, *, by_site: bool) -> Sums:
    """Adds each site's reply as it comes, modulo 2^64, so that only one is in memory at a time."""
    # In an order that does not depend on who answered first.
    words = {name: np.zeros(size, dtype="<u8") for name in (sites if by_site else [ALL_SITES])}
    noise: dict[str, list[float]] = {name: [] for name in words}
    for site, reply in answers:
        if not isinstance(reply.header, Reply) or len(reply.payload) != 8 * size:
            raise RtfedError(f"{site} did not send the {size} numbers that it was asked for.")
        name = site if by_site else ALL_SITES
        words[name] += np.frombuffer(reply.payload, dtype="<u8")
        noise[name].append(reply.header.noise_sd)
    return {name: Sum(words[name], math.hypot(*sorted(noise[name]))) for name in words}


class Rounds(Protocol):
    """A broadcaster, or a journal in front of one."""

    def sums(self, packet: Packet[Request], size: int, *, by_site: bool) -> Sums: ...
