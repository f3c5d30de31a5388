"""The share of the goals that the bot meets on held-out patients, beside its rivals on the same patients."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from rtfed.arrays import BoolArray, FloatArray
from rtfed.federation.protocol import Total
from rtfed.planning.protocol import Protocol
from rtfed.privacy.release import HELD_OUT, Release
from rtfed.report.cells import too_few
from rtfed.schema.layout import Layout
from rtfed.schema.scores import GAIN, UNTRAINED, Metric, Score
from rtfed.scores.ratios import ratio
from rtfed.tasks.planner_bot.features import RIVALS, Features
from rtfed.tasks.planner_bot.methods.case import Kind
from rtfed.tasks.planner_bot.methods.desk import Desk
from rtfed.tasks.planner_bot.methods.episodes import Episode, Planner, Played, Terms, play
from rtfed.tasks.planner_bot.methods.policy import WEIGHTS, greedy
from rtfed.tasks.planner_bot.settings import Practice
from rtfed.voxel_dose.paired import SUMS, Paired, patients_in

METRIC = Metric(
    name="goals_met_percent",
    label="Goals met",
    unit="%",
    higher_is_better=True,
    meaning="Of the protocol's goals on the held-out patients, the share that the bot's plans meet. Each is judged in"
    " every voxel of its structure. Before any training the bot changes nothing, so its plan is the template's.",
    decimals=1,
)
PLANNERS = "bot", *RIVALS
GROUPS = (*(kind.name.lower() for kind in Kind), "hot spots")
"""The kinds of the protocol's goals; and rtfed's own limit, which is no part of the metric."""
CLIP = 1.3
SCALE = 0.12
"""`Paired` takes a share of the goals times this, which makes its unit a quarter of them."""
PAIRED = Paired(name="missed", usual=(0.08 * SCALE, 0.03 * SCALE), usual_sd=(0.10 * SCALE, 0.11 * SCALE))
"""Its error is the share of the goals that is missed."""
_OF_A_GAIN = np.flatnonzero(
    SUMS.pack(weight=0, deviations=(0, 1), patients=0, squared_weight=0, products=(0, 1), squares=(0, 1))
)
"""The places in `SUMS` that depend on the rival."""
_SUMS = Layout(
    paired=SUMS, gains=(len(RIVALS) - 1, len(_OF_A_GAIN)), in_group=len(GROUPS), met=(len(PLANNERS), len(GROUPS))
)
_ASIDE = 0.1
"""Small, so that the shares by group take little of the clip."""
_MOST_NOISE_PERCENT = 5.0
_FURTHER_LEVELS = 2
"""A goal on every target counts for this many more."""
_PLAYED: WeakKeyDictionary[Features, dict[Terms, Played]] = WeakKeyDictionary()
"""A simulation scores a dozen models on each patient, and most of them take the same actions."""


def release(practice: Practice, *, in_full: bool = True) -> Release[Features]:
    """At a gate every episode is played `in_full`, so that a generated patient's time stands for everyone's."""
    _, protocol = practice.required()
    most = max(_criteria_of(protocol.of_schedule(schedule)) for schedule in protocol.schedules)
    return Release(
        name="scores",
        summary="How many goals the bot meets when it plans each patient, and how many its three rivals meet.",
        function=partial(_numbers, practice, most, in_full),
        size=_SUMS.size,
        parameters=WEIGHTS.size,
        clip=CLIP,
        share=1,
        parts=HELD_OUT,
    )


def scores(total: Total, *, hide_few: bool) -> dict[str, Score]:
    """The metric, `UNTRAINED` and `GAIN`; each rival's share and "gain/RIVAL"; and "GROUP/PLANNER"."""
    sums, found = _SUMS.unpack(total.value), dict[str, Score]()
    if hide_few and too_few(patients_in(sums.paired), total.noise_sd):
        return {}
    for rival, gain in zip(RIVALS, (sums.paired[_OF_A_GAIN], *sums.gains), strict=True):
        paired = sums.paired.copy()
        paired[_OF_A_GAIN] = gain
        if not (missed := PAIRED.scores(paired, total.noise_sd, 100 / SCALE)):
            return {}
        found |= {METRIC.name: _met(missed[PAIRED.name]), rival: _met(missed[UNTRAINED]), f"gain/{rival}": missed[GAIN]}
    for place, group in enumerate(GROUPS):
        if not (hide_few and too_few(sums.in_group[place] / _ASIDE, total.noise_sd)):
            for planner, shares in zip(PLANNERS, sums.met, strict=True):
                share = ratio(shares[place], sums.in_group[place], total.noise_sd, unit=100)
                if share and share.noise_sd < _MOST_NOISE_PERCENT:
                    found[f"{group}/{planner}"] = replace(share, value=min(share.value, 100))
    return found | {UNTRAINED: found[RIVALS[0]], GAIN: found[f"gain/{RIVALS[0]}"]}


def met_by(weights: FloatArray, features: Features, practice: Practice, *, in_full: bool = False) -> BoolArray:
    """For each criterion. Played `in_full`, it takes no short cut that its time would show."""

    def anew(planner: Planner) -> Episode:
        return play(Desk(features.case()), features.first, planner, practice.terms, in_full=in_full)

    if in_full:
        return anew(greedy(weights)).result.met
    if features.met_at_first.all():
        return features.met_at_first
    return _PLAYED.setdefault(features, defaultdict(Played))[practice.terms].by(greedy(weights), anew).result.met


def _numbers(practice: Practice, most: int, in_full: bool, features: Features, weights: FloatArray) -> FloatArray:
    """A patient weighs as much as they have criteria, so the shares are of all patients' criteria together."""
    met = np.vstack([met_by(weights, features, practice, in_full=in_full), features.met_by_rivals])
    *goals, _ = features.goals()
    own, *others = SCALE * (1 - met[:, : len(goals)].mean(axis=1))
    first, *further = (PAIRED.numbers(min(len(goals) / most, 1), own, other) for other in others)
    groups = np.eye(len(GROUPS))[[*(one.kind for one in goals), len(Kind)]]
    return _SUMS.pack(
        paired=first,
        gains=np.array(further)[:, _OF_A_GAIN],
        in_group=_ASIDE * groups.any(axis=0),
        met=_ASIDE * (met @ groups) / np.maximum(groups.sum(axis=0), 1),
    )


def _criteria_of(protocol: Protocol) -> int:
    """For a patient who has every structure, and three dose levels."""
    return sum(1 + _FURTHER_LEVELS * (goal.objective.structure == "PTV") for goal in protocol.goals)


def _met(missed: Score) -> Score:
    return replace(missed, value=float(np.clip(100 - missed.value, 0, 100)))
