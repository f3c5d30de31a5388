"""The Federation over real or simulated sites: one round for each sum."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rtfed.arrays import Words
from rtfed.errors import RtfedError
from rtfed.federation.protocol import Total, as_parameters
from rtfed.privacy.masking import total_of
from rtfed.privacy.plan import fixed_point_step
from rtfed.privacy.release import Release
from rtfed.schema.messages import Packet, Reply, Request, Terms
from rtfed_server.courier import Courier


class GridFederation:
    def __init__(self, terms: Terms, courier: Courier, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self._terms = terms
        self._courier = courier
        self._round = 0

    def sum(self, release: Release[Any], parameters: ArrayLike = ()) -> Total:
        return self._total(release, list(self._ask(release, parameters).values()))

    def sum_by_site(self, release: Release[Any], parameters: ArrayLike = ()) -> dict[str, Total]:
        if not release.by_site:
            raise ValueError(f'release "{release.name}" is masked, so only its total can be read')
        return {site: self._total(release, [reply]) for site, reply in self._ask(release, parameters).items()}

    def _ask(self, release: Release[Any], parameters: ArrayLike) -> dict[str, Packet[Reply]]:
        self._round += 1
        request = Request(study=self._terms.id, round=self._round, release=release.name)
        replies = self._courier.ask_all(Packet(request, as_parameters(release, parameters).tobytes()))
        for site, reply in replies.items():
            if not isinstance(reply.header, Reply) or len(reply.payload) != 8 * release.size:
                raise RtfedError(f'{site} did not send the {release.size} numbers of "{release.name}".')
        return replies

    def _total(self, release: Release[Any], replies: list[Packet[Reply]]) -> Total:
        words: list[Words] = [np.frombuffer(reply.payload, dtype="<u8") for reply in replies]
        step = fixed_point_step(release, private=self._terms.study.private)
        return Total(total_of(words, step), math.hypot(*(reply.header.noise_sd for reply in replies)))
