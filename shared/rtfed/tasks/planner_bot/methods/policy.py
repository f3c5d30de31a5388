"""The value of each action in a state, Q = weights . features, and the planners that follow from it.

In the paper the features are the outer product of all goals' gaps and the action. Here its weights are tied: an action
sees its own goal's gap, and the others' by their kind. So the same weights serve any protocol.
"""

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.schema.layout import Layout
from rtfed.tasks.planner_bot.methods.case import Kind
from rtfed.tasks.planner_bot.methods.desk import Action, Change
from rtfed.tasks.planner_bot.methods.episodes import Planner, State

SIGNS = (
    "the goal is met",
    "the goal is missed",
    "the miss is narrow",
    "the miss is wide",
    "it has been pushed before",
    "the gap is closing already",
    "the structure overlaps the targets",
    "another coverage goal is missed or barely met",
    "another hard limit is missed or barely met",
)
"""What an action sees. Each is between 0 and 1, and those of a miss are multiplied by the goal's importance."""
MET, MISSED, NARROW, WIDE = range(4)
_OF_A_MISS, _RISKS = slice(1, 7), slice(7, 9)
WEIGHTS = Layout(constant=(), risks=2, misses=(len(Kind), 6), changes=(len(Change), len(Kind), len(SIGNS)))
"""The first three give the value of going on without a change. A change adds the weights of its goal's kind."""
_NARROW, _WIDE, _BARELY, _CLOSING = 5.0, 20.0, 1.0, 2.0
"""In % of the highest prescription."""
_OFTEN = 3
_OF_A_MET_GOAL = 0.15
"""How often one is explored, beside a missed one."""
_CHANGES_EXPLORED = np.array([0.45, 0.35, 0.2])


def signs(state: State) -> FloatArray:
    """(criterion, sign)."""
    goals, missed, miss = state.goals, state.gaps > 0, np.maximum(state.gaps, 0)
    at_risk, others = np.exp(np.minimum(state.gaps, 0) / _BARELY), ~np.eye(len(miss), dtype=bool)
    of_a_miss = (
        np.ones(len(miss)),
        np.exp(-miss / _NARROW),
        np.minimum(miss / _WIDE, 1),
        np.minimum(state.pushes / _OFTEN, 1),
        np.clip((state.gaps_before - state.gaps) / _CLOSING, 0, 1),
        goals.in_targets * (goals.kinds != Kind.COVERAGE),
    )
    risks = [(others * at_risk * (goals.kinds == kind)).max(axis=1) for kind in (Kind.COVERAGE, Kind.HARD)]
    return np.column_stack([~missed, *(missed * goals.importance * sign for sign in of_a_miss), *risks])


def features(state: State, action: Action | None) -> FloatArray:
    """As `WEIGHTS` lays them out."""
    seen, kinds, changes = signs(state), state.goals.kinds, np.zeros((len(Change), len(Kind), len(SIGNS)))
    if action:
        changes[action.change, kinds[action.criterion]] = seen[action.criterion]
    misses = [seen[kinds == kind, _OF_A_MISS].sum(axis=0) for kind in Kind]
    return WEIGHTS.pack(constant=1, risks=seen[:, _RISKS].max(axis=0), misses=misses, changes=changes)


def reasons(weights: FloatArray, state: State) -> FloatArray:
    """(change, criterion, sign): what each sign adds to a change's value, in points over going on."""
    return np.asarray(WEIGHTS.unpack(weights).changes[:, state.goals.kinds] * signs(state))


def greedy(weights: FloatArray) -> Planner:
    """Makes the change of the highest value, unless going on is as good or every goal is met.

    Weights of zero are the template.
    """

    def planner(state: State) -> Action | None:
        values = reasons(weights, state).sum(axis=2)
        change, criterion = np.unravel_index(values.argmax(), values.shape)
        return Action(Change(int(change)), int(criterion)) if values.max() > 0 and not state.met.all() else None

    return planner


def exploring(planner: Planner, chance: float, rng: np.random.Generator) -> Planner:
    """With this chance it makes a random change instead, mostly of a goal that is missed."""

    def explorer(state: State) -> Action | None:
        if rng.random() >= chance:
            return planner(state)
        odds = np.where(state.met, _OF_A_MET_GOAL, 1)
        change = Change(int(rng.choice(len(Change), p=_CHANGES_EXPLORED)))
        return Action(change, int(rng.choice(len(odds), p=odds / odds.sum())))

    return explorer
