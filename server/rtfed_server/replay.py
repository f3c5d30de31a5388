"""A study is resumed by running its `fit` from the start: the journal answers up to the round that was cut off.

This machine may round differently from the one that began the study. So `fit` is given the choices that it made then
(`rtfed.federation.settling`), and an old total answers a request whose parameters differ by no more than rounding.
"""

import hashlib
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtfed.arrays import FloatArray
from rtfed.errors import RtfedError
from rtfed.wire.messages import Packet, Request
from rtfed_server.journal import Asked, Journal
from rtfed_server.rounds import ALL_SITES, Rounds, Sum, Sums, added

TOLERANCE = 1e-4
"""Relative for a parameter above 1, and absolute for a smaller one. It leaves room for the rounding of float32."""
_SUMS = 256


class Unanswered(Exception):
    """A round that not every site has answered."""


class Diverged(RtfedError):
    def __init__(self, number: int, why: str) -> None:
        super().__init__(
            f"Round {number} does not replay as it first ran: {why}. Nothing is lost. Resume with the versions of rtfed"
            " and its libraries, and on the kind of processor, that the study began with."
        )


class Replay:
    """The journal's totals, and that of the open round if the server has every reply. It writes nothing."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self._round = 0
        self._old_choices: io.BytesIO | None = None
        self._choices = io.BytesIO()
        self._may_have_strayed = False

    def sums(self, packet: Packet[Request], size: int, *, by_site: bool) -> Sums:
        asked, _ = self.recall(packet)
        if asked is None:
            raise Unanswered
        replies, sites = self._kept_replies(asked.digest), self.journal.files.sites
        return self.journal.totals(packet.header.round) or added(replies, sites, size, by_site=by_site)

    def zeros(self, size: int, *, by_site: bool) -> Sums:
        names = self.journal.files.sites if by_site else [ALL_SITES]
        return dict.fromkeys(names, Sum(np.zeros(size, "<u8"), 0.0))

    def _kept_replies(self, request: str) -> Iterator[tuple[str, Packet[Any]]]:
        for site in self.journal.terms.roster:
            if not (kept := self.journal.files.kept_reply(site, request)):
                raise Unanswered
            yield site.name, kept[1]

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

    def recall(self, packet: Packet[Request]) -> tuple[Asked | None, bytes]:
        """The journal's entry for this request if it has one, and the choices that have led to the request."""
        self._round, choices = packet.header.round, self._choices.getvalue()
        self._old_choices, self._choices = None, io.BytesIO()
        asked = self.journal.asked(self._round)
        if asked and asked.digest != packet.digest:
            self._check(asked, packet)
        elif asked and packet.payload:  # Parameters that match bit for bit bear out the choices behind them.
            self._may_have_strayed = False
        return asked, choices

    def _check(self, asked: Asked, packet: Packet[Request]) -> None:
        if asked.release != packet.header.release:
            raise Diverged(self._round, f'it asked for "{asked.release}", and now asks for "{packet.header.release}"')
        if asked.witness is not None:
            then, now = np.frombuffer(asked.witness, "<f8"), witness_of(packet.payload)
            if then.shape != now.shape or not np.allclose(then, now, rtol=0, atol=TOLERANCE):
                raise Diverged(self._round, "its parameters differ by more than rounding")
        else:
            self._check_unwitnessed()

    def _check_unwitnessed(self) -> None:
        """For a request of rtfed 0.1, of which the journal has only a hash, and another one."""
        raise Diverged(self._round, "rtfed 0.1 began it, and trained this task in another way")


class Journaled(Replay):
    """The journal's totals, and after them the sites'."""

    def __init__(self, journal: Journal, live: Rounds) -> None:
        super().__init__(journal)
        self._live = live

    def sums(self, packet: Packet[Request], size: int, *, by_site: bool) -> Sums:
        number, (asked, choices) = packet.header.round, self.recall(packet)
        if sums := self.journal.totals(number):
            return sums
        if asked and asked.digest != packet.digest:
            # Some sites may have answered, and their masks are bound to the very bytes that they were sent.
            packet = Packet(packet.header, self.journal.latest_parameters())
            if packet.digest != asked.digest:
                raise Diverged(number, "it is still open, and the journal does not hold the request as it was sent")
        elif asked is None or asked.witness is None:
            self.journal.begin(packet, witness_of(packet.payload).tobytes(), choices)
        sums = self._live.sums(packet, size, by_site=by_site)
        self.journal.complete(number, sums)
        return sums


def witness_of(payload: bytes) -> FloatArray:
    """A few numbers by which to tell whether two requests' parameters differ by more than rounding.

    The parameters are dealt in turn to 256 sums, with fixed weights of either sign and of a size from 1 to 2.
    A change of one parameter thus shows in full however many there are, and changes of several cancel only by chance.
    """
    count = len(payload) // 8
    drawn = np.frombuffer(hashlib.shake_128(b"rtfed witness").digest(count), np.int8)
    terms = np.zeros(-(-count // _SUMS) * _SUMS)
    np.arcsinh(np.frombuffer(payload, "<f8", count), out=terms[:count])
    terms[:count] *= drawn / np.float32(128) + np.where(drawn < 0, np.float32(-1), np.float32(1))
    return np.asarray(terms.reshape(-1, _SUMS).sum(axis=0)[:count], "<f8")
