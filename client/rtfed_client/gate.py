"""The gate: the one place by which anything derived from patients leaves a site.

A request is checked against the approved plan. Each patient's contribution is clipped, and noise is added to the sum.
At the reply's fixed time the result is stored and logged in one transaction. Only then is it masked and handed out.
A round of training clips and adds noise in each of its steps (`rtfed.privacy.training`), and leaves the same way.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from rtfed.arrays import FloatArray, Words
from rtfed.errors import Refusal
from rtfed.privacy.budget import Allowance, PrivacyBudget, fixed_point_step
from rtfed.privacy.masking import Masker, to_words
from rtfed.privacy.randomness import Keystream
from rtfed.privacy.release import Release, clipped_sum
from rtfed.privacy.training import Training, noisy_round
from rtfed.wire.keys import Keys
from rtfed.wire.messages import Packet, Reply, Request, Terms
from rtfed_client.ledger import Ledger
from rtfed_client.patients import Participant

LARGEST_PARAMETER = 1e12

Hold = Callable[[str], AbstractContextManager[object]]
"""For a release's name, a block that ends at that release's time, however soon the work inside it is done."""


class Gate:
    """For one approved study. Only a simulation passes `noise`; a site's comes from the operating system."""

    def __init__(
        self,
        terms: Terms,
        budget: PrivacyBudget,
        participants: Sequence[Participant],
        *,
        ledger: Ledger,
        keys: Keys,
        noise: Keystream | None = None,
    ) -> None:
        charged = ledger.charged(terms.id, budget)
        self._participants = [patient for patient in participants if charged.get(patient.key) == patient.part]
        self._terms = terms
        self._budget = budget
        self._ledger = ledger
        self._masker = Masker(keys.exchange, [bytes.fromhex(member.exchange) for member in terms.roster], terms.id)
        self._noise = noise or Keystream()

    def answer(self, packet: Packet[Request], hold: Hold = nullcontext) -> Packet[Reply]:
        try:
            allowance = self._allowance(packet.header)
            words = self._stored(packet)
            if words is None:
                words = self._release(packet, allowance, hold)
        except Refusal as refusal:
            self._ledger.note(self._terms.id, "refused", f"round {packet.header.round}: {refusal}")
            raise
        if not allowance.release.by_site:
            words = self._masker.mask(words, packet.digest)
        return Packet(Reply(request=packet.digest, noise_sd=allowance.noise_sd), words.tobytes())

    def _allowance(self, request: Request) -> Allowance:
        if request.study != self._terms.id:
            raise Refusal("This study is not approved here.")
        if request.release not in self._budget.allowances:
            raise Refusal("This release is not in the approved plan.")
        return self._budget.allowances[request.release]

    def _stored(self, packet: Packet[Request]) -> Words | None:
        """The same request gets the same bytes: fresh noise on the same sum could be averaged away."""
        stored = self._ledger.stored(packet)
        if stored is None:
            return None
        self._ledger.note(self._terms.id, "repeated", f"round {packet.header.round}: the stored reply")
        return np.frombuffer(stored, dtype="<u8")

    def _release(self, packet: Packet[Request], allowance: Allowance, hold: Hold) -> Words:
        request, release = packet.header, allowance.release
        self._ledger.check_turn(request, release.calls)
        parameters = _parameters(release, packet.payload)
        with hold(release.name):
            excluded = self._ledger.excluded()
            patients = [p.features for p in self._participants if p.part in release.parts and p.key not in excluded]
            noisy = noisy_sum(allowance, patients, parameters, self._noise)
        words = to_words(noisy, fixed_point_step(release, private=self._terms.study.private))
        detail = (
            f"round {request.round}: {release.name}, {release.size} numbers, clip {allowance.bound:g},"
            f" noise {allowance.noise_sd:.4g}, request {packet.digest[:16]}"
        )
        self._ledger.store(packet, release.calls, words.tobytes(), detail, without=excluded)
        return words


def noisy_sum(allowance: Allowance, patients: Sequence[Any], parameters: FloatArray, noise: Keystream) -> FloatArray:
    release, bound, noise_sd = allowance.release, allowance.bound, allowance.noise_sd
    if isinstance(release, Training):
        return noisy_round(release, patients, parameters, bound=bound, noise_sd=noise_sd, secret=noise)
    return noise.add_noise(clipped_sum(release, patients, parameters, bound=bound), noise_sd)


def _parameters(release: Release[Any], payload: bytes) -> FloatArray:
    if len(payload) != 8 * release.parameters:
        raise Refusal(f"This release takes {release.parameters} parameters.")
    parameters = np.frombuffer(payload, dtype="<f8")  # Read-only, so no patient can leave a trace for the next.
    if not (np.abs(parameters) <= LARGEST_PARAMETER).all():
        raise Refusal("A parameter is too large, or is not a number.")
    return parameters
