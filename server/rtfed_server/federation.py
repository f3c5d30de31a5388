"""The Federation over real or simulated sites: one round for each sum."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Total, as_parameters
from rtfed.federation.training import run_training
from rtfed.privacy.budget import fixed_point_step
from rtfed.privacy.masking import total_of
from rtfed.privacy.release import Release
from rtfed.privacy.training import Training
from rtfed.wire.messages import Packet, Request, Terms
from rtfed_server.rounds import Rounds, Sum, Sums


class GridFederation:
    def __init__(self, terms: Terms, rounds: Rounds, seed: int, start: Any = None) -> None:
        self.rng = np.random.default_rng(seed)
        self.start = start
        self._terms = terms
        self._rounds = rounds
        self.round = 0
        """The latest that it has asked for."""

    def sum(self, release: Release[Any], parameters: ArrayLike = ()) -> Total:
        sums = list(self._ask(release, parameters).values())
        return self._total(release, sums)

    def sum_by_site(self, release: Release[Any], parameters: ArrayLike = ()) -> dict[str, Total]:
        if not release.by_site:
            raise ValueError(f'release "{release.name}" is masked, so only its total can be read')
        return {site: self._total(release, [part]) for site, part in self._ask(release, parameters).items()}

    def train(self, training: Training[Any], start: FloatArray, patients: float, public: ArrayLike = ()) -> FloatArray:
        return run_training(self, training, start, patients, public, self._terms)

    def _ask(self, release: Release[Any], parameters: ArrayLike) -> Sums:
        self.round += 1
        request = Request(study=self._terms.id, round=self.round, release=release.name)
        packet = Packet(request, as_parameters(release, parameters).tobytes())
        return self._rounds.sums(packet, release.size, by_site=release.by_site)

    def _total(self, release: Release[Any], sums: list[Sum]) -> Total:
        step = fixed_point_step(release, private=self._terms.study.private)
        return Total(total_of([part.words for part in sums], step), math.hypot(*(part.noise_sd for part in sums)))
