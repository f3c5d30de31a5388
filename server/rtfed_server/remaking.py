"""Remakes the model of a study of a table that rtfed 0.1 ran, whose journal holds totals but no model.

`fit` leaves out the rounds that were added since (`rtfed.federation.first_release`). Here its requests are matched to
the journal's. No site is asked anything: it would now answer the same request in another way.
"""

from dataclasses import replace

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.events import say
from rtfed.federation.first_release import as_first_release
from rtfed.federation.protocol import Sites
from rtfed.federation.settling import settled_by
from rtfed.scores import histograms
from rtfed.studies.registry import settings_of
from rtfed.tabular.rows import histogram_release
from rtfed.tasks.survival.settings import Settings
from rtfed.wire.messages import Packet, Request
from rtfed_server.federation import GridFederation
from rtfed_server.journal import Journal
from rtfed_server.replay import Diverged, Replay, Unanswered
from rtfed_server.results import Made, fit_only
from rtfed_server.rounds import Sums

_TASKS = ("describe", "outcome", "survival")
_LATER_BYTES = 16
"""The radius and the scale of `learners.bounded`, with which a gradient's and an information's parameters now end."""


class _Unfinished(Diverged, Unanswered):
    """To a study that is stopped it is only a round without an answer. One that is run is told why it cannot go on."""


def can_be_remade(journal: Journal) -> bool:
    """Whether 0.1 has trained on a table here, and no later release has added to its journal."""
    study, last = journal.terms.study, journal.asked(journal.round)
    is_old = last is not None and last.witness is None and bool(journal.totals(1))
    return is_old and study.task in _TASKS and not study.evaluate_only


def remade(journal: Journal, seed: int) -> Made:
    """Without scores, which now rest on other sums."""
    study, rounds = journal.terms.study, _OldRounds(journal)
    federation = GridFederation(journal.terms, rounds, seed)
    with as_first_release(), settled_by(rounds.settle):
        made = fit_only(study, federation)
    rounds.check_all_are_used()
    model = made.model
    if study.task != "describe":
        model = replace(model, preparation=np.zeros(0), ranges=np.zeros((0, 2)))
    if study.task == "survival":
        model = replace(model, spans=_spans(federation, settings_of(study))[None])
    return replace(made, model=model, cut_short=True, remade=True)


class _OldRounds(Replay):
    """Gives each request the number and the parameters that it had in 0.1."""

    def __init__(self, journal: Journal) -> None:
        super().__init__(journal)
        names = dict(journal.rows("SELECT round, release FROM requests ORDER BY round"))
        self._apart = (": ranges", ", other sites: scores", *(() if journal.terms.study.private else (": curve",)))
        """The ends of the names of the releases that are now asked for at another point, or not at all."""
        self._rounds_apart = {name: number for number, name in names.items() if name.endswith(self._apart)}
        self._unused = {number: name for number, name in names.items() if not name.endswith(self._apart)}
        self._has_warned = False

    def sums(self, packet: Packet[Request], size: int, *, by_site: bool) -> Sums:
        name, payload = packet.header.release, packet.payload
        if not name.endswith(self._apart):
            number = next(iter(self._unused), self.journal.round + 1)
            self._unused.pop(number, None)
        elif not (number := self._rounds_apart.get(name, 0)):  # Only findings need it, and none were asked for.
            return self.zeros(size, by_site=by_site)
        if name.endswith((": gradient", ": information")):
            payload = payload[:-_LATER_BYTES]
        try:
            sums = super().sums(
                Packet(packet.header.model_copy(update={"round": number}), payload), size, by_site=by_site
            )
        except Unanswered:
            raise _Unfinished(number, "rtfed 0.1 began the training, and only it can finish that") from None
        # A trial's histogram has other bins now, but its AUC needs only their order.
        if not name.endswith(": scores") and any(len(total.words) != size for total in sums.values()):
            raise Diverged(number, f'"{name}" now has another size than in rtfed 0.1')
        return sums

    def check_all_are_used(self) -> None:
        for number, name in self._unused.items():
            if not name.endswith(": scores"):
                raise Diverged(number, f'it asked for "{name}", and the training now ends without that')

    def _check_unwitnessed(self) -> None:
        if self._may_have_strayed:
            raise Diverged(self._round, "its parameters differ, and rtfed 0.1 has not kept the choices behind them")
        if not self._has_warned:
            self._has_warned = True
            say(
                f"From round {self._round} on, the parameters differ from those of the first run, of which rtfed 0.1"
                " kept only a hash. The task has made no choice that rounding could turn, so its totals are used."
            )


def _spans(federation: Sites, settings: Settings) -> FloatArray:
    """(what-if column, 2): the middle 98% or, with noise, between the outermost bins that are clear of it."""
    first = settings.endpoints[0]
    if not (names := settings.varied(first)) or not settings.findings:
        return np.zeros((0, 2))
    name = f"{first.name}, all patients: ranges" if settings.final_fit else f"{first.name}: ranges"
    release = histogram_release(name, settings, names, bins=8 if settings.noisy else 200)
    total, spans = federation.sum(release), np.full((len(names), 2), np.nan)
    for span, column, counts in zip(spans, names, total.value.reshape(len(names), -1), strict=True):
        if not settings.noisy:
            span[:] = [histograms.quantile(counts, share)[0] for share in (0.01, 0.99)]
        elif len(clear := np.flatnonzero(counts > 3 * total.noise_sd)):
            span[:] = (clear[[0, -1]] + 0.5) / len(counts)
        low, high = settings.columns[column].range or (0, 1)
        span[:] = low + span * (high - low)
    return spans
