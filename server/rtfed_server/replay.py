"""A study is resumed by running its `fit` from the start: the journal answers up to the round that was cut off.

This machine may round differently from the one that began the study. So `fit` is given the choices that it made then
(`rtfed.federation.settling`), and an old total answers a request whose parameters differ by no more than rounding.
"""

import io
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from rtfed.errors import RtfedError
from rtfed.events import say
from rtfed.wire.messages import Packet, Request
from rtfed_server.witness import agree, witness_of

if TYPE_CHECKING:
    from rtfed_server.journal import Asked, Journal


class Diverged(RtfedError):
    def __init__(self, number: int, why: str) -> None:
        super().__init__(
            f"Round {number} does not replay as it first ran: {why}. Nothing is lost. Resume with the versions of rtfed"
            " and its libraries, and on the kind of processor, that the study began with."
        )


class Replay:
    def __init__(self, journal: "Journal") -> None:
        self.journal = journal
        self._round = 0
        self._old_choices: io.BytesIO | None = None
        self._choices = io.BytesIO()
        self._may_have_strayed = False
        self._has_warned = False

    def settle(self, value: NDArray[Any], arbitrary: bool) -> NDArray[Any]:
        """Choices are kept with the request that follows them, as arrays in NumPy's format, one after the other."""
        if self._old_choices is None:
            asked = self.journal.asked(self._round + 1)
            self._old_choices = io.BytesIO(asked.choices if asked and asked.choices else b"")
        try:
            value = np.load(self._old_choices, allow_pickle=False)
        except EOFError:
            self._may_have_strayed |= arbitrary
        np.save(self._choices, value, allow_pickle=False)
        return value

    def recall(self, packet: Packet[Request]) -> tuple["Asked | None", bytes]:
        """The journal's entry for this request if it has one, and the choices that have led to the request."""
        self._round, choices = packet.header.round, self._choices.getvalue()
        self._old_choices, self._choices = None, io.BytesIO()
        asked = self.journal.asked(self._round)
        if asked and asked.digest != packet.digest:
            self._check(asked, packet)
        elif asked and packet.payload:  # Parameters that match bit for bit bear out the choices behind them.
            self._may_have_strayed = False
        return asked, choices

    def _check(self, asked: "Asked", packet: Packet[Request]) -> None:
        if asked.release != packet.header.release:
            raise Diverged(self._round, f'it asked for "{asked.release}", and now asks for "{packet.header.release}"')
        if asked.witness is not None:
            if not agree(asked.witness, witness_of(packet.payload)):
                raise Diverged(self._round, "its parameters differ by more than rounding")
        elif self._may_have_strayed:
            raise Diverged(self._round, "its parameters differ, and rtfed 0.1 has not kept the choices behind them")
        elif not self._has_warned:
            self._has_warned = True
            say(
                f"From round {self._round} on, the parameters differ from those of the first run, of which rtfed 0.1"
                " kept only a hash. The task has made no choice that rounding could turn, so its totals are used."
            )
