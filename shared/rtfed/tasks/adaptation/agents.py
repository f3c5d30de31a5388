"""The deep Q-network and TD(0). They learn inside the learned environment, so they cost no privacy.

An episode starts in week 2 or in week 4. In week 2 the protocol allows only the dose so far; the choice comes in week
4, and the reward in week 6. The environment is a model, so all 41 doses are tried from every state.
"""

from dataclasses import dataclass, replace

import numpy as np

from rtfed.arrays import BoolArray, FloatArray, IntArray
from rtfed.tasks.adaptation.courses import ACTIONS_GY, Course, course_of
from rtfed.tasks.adaptation.environment import OBSERVED, Environment, Outlook
from rtfed.tasks.adaptation.perceptron import Adam, Perceptron
from rtfed.tasks.adaptation.population import courses_from
from rtfed.tasks.adaptation.scaling import three_levels

EPISODES = 5000
Q_NET = Perceptron((OBSERVED + 1, 120, 120, len(ACTIONS_GY)))
TARGET_UPDATES = 20
_TABLE_AXES = [0, 1, 4, 5]
"""What TD(0) knows of a state, at three levels each: the markers' part in both outcomes, lung gEUD and lung rate."""
TABLE_SHAPE = 3 ** len(_TABLE_AXES), len(ACTIONS_GY)
_EARLY_SHARE = 0.2
_BATCH = 64
_MISSING_SHARE = 0.08
_WIDEST = 1.6
"""Start states are spread up to this much wider than the patients, so that the rare ones are learnt too."""


@dataclass(frozen=True, eq=False)
class Memory:
    """The replay memory: the steps from week 4, and the steps from week 2 that led to the first of those."""

    late: Outlook
    early: FloatArray
    """Observations."""
    early_action: IntArray

    @property
    def scaling(self) -> FloatArray:
        return np.array([self.late.observation.mean(axis=0), self.late.observation.std(axis=0) + 1e-3])


def explore(environment: Environment, profiles: FloatArray, rng: np.random.Generator) -> Memory:
    """Plays one episode from each generated profile."""
    made = courses_from(profiles * rng.uniform(1, _WIDEST, (len(profiles), 1)), environment.scales)
    environment = replace(environment, scales=environment.scales.for_generated())
    early = int(_EARLY_SHARE * len(profiles))

    def with_markers(markers: FloatArray) -> Course:
        count = len(markers)
        return course_of(markers, made.dose_gy[:count], made.geud_gy[:count], np.full((count, 2), np.nan))

    week_2 = with_markers(made.markers[:early] * np.array([1, 1, np.nan, np.nan])[:, None])
    markers = np.concatenate([environment.advance(week_2, rng).markers, made.markers[early:]])
    missed = rng.random(markers.shape) < _MISSING_SHARE * rng.exponential(size=(len(markers), 1, 1))
    actions = np.abs(ACTIONS_GY - week_2.dose_gy[:, 1:2]).argmin(axis=1)
    late = environment.outlook(with_markers(np.where(missed, np.nan, markers)))
    return Memory(late, environment.outlook(week_2).observation, actions)


def best(values: FloatArray, allowed: BoolArray) -> IntArray:
    """The allowed dose of greatest value, as its number; -1 if none is allowed."""
    return np.where(allowed.any(axis=-1), np.where(allowed, np.nan_to_num(values), -np.inf).argmax(axis=-1), -1)


def q_values(weights: FloatArray, scaling: FloatArray, observation: FloatArray) -> FloatArray:
    return Q_NET(weights, _inputs(observation, scaling, early=False))


def train_dqn(memory: Memory, steps: int, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
    """The weights, and the mean reward of the greedy choice at each update of the target net."""
    late, early = memory.late, len(memory.early)
    parts = _inputs(memory.early, memory.scaling, early=True), _inputs(late.observation, memory.scaling, early=False)
    states = np.concatenate(parts).astype(np.float32)
    targets = np.concatenate([np.zeros((early, len(ACTIONS_GY))), late.reward]).astype(np.float32)
    taken = np.eye(len(ACTIONS_GY))[memory.early_action]
    # A dose that the rules forbid is never chosen, so its value matters little.
    attention = np.concatenate([taken, np.where(late.allowed, 1, 0.05)]).astype(np.float32)
    adam = Adam(Q_NET.start(rng).astype(np.float32), rate=0.004, steps=steps)
    following, rewards = np.arange(early), []
    for batches in np.array_split(rng.integers(len(states), size=(steps, _BATCH)), TARGET_UPDATES):
        target_net = Q_NET(adam.weights, states[early : 2 * early])
        choice = best(target_net, late.allowed[:early])
        targets[:early] = (target_net[following, choice] * (choice >= 0))[:, None]
        rewards.append(np.mean(late.reward[following, choice] * (choice >= 0)))
        for batch in batches:
            trace = Q_NET.forward(adam.weights, states[batch])
            adam.step(Q_NET.backward(adam.weights, trace, (trace[-1][0] - targets[batch]) * attention[batch])[0])
    return adam.weights, np.array(rewards)


def train_td(memory: Memory) -> FloatArray:
    """Tabular TD(0) on the same steps from week 4. They end the episode, so their target is the reward."""
    table, visits = np.zeros(TABLE_SHAPE), np.zeros(TABLE_SHAPE[0])
    for cell, rewards in zip(cell_of(memory.late.observation, memory.scaling), memory.late.reward, strict=True):
        visits[cell] += 1
        table[cell] += (rewards - table[cell]) / visits[cell]
    return table


def cell_of(observation: FloatArray, scaling: FloatArray) -> IntArray:
    levels = three_levels((observation - scaling[0]) / scaling[1])[..., _TABLE_AXES]
    return np.asarray((levels + 1) @ 3 ** np.arange(len(_TABLE_AXES)), dtype=np.intp)


def _inputs(observation: FloatArray, scaling: FloatArray, *, early: bool) -> FloatArray:
    return np.concatenate([(observation - scaling[0]) / scaling[1], np.full_like(observation[..., :1], early)], axis=-1)
