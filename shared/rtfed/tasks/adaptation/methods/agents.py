"""The deep Q-network and TD(0). They learn inside the learned environment, so they cost no privacy.

An episode starts in week 2 or in week 4. In week 2 the protocol allows only the dose so far; the choice comes in week
4, and the reward in week 6. The environment is a model, so all 41 doses are tried from every state.
"""

from dataclasses import dataclass, fields, replace

import numpy as np

from rtfed.arrays import BoolArray, FloatArray, IntArray
from rtfed.federation.descent import Optimiser
from rtfed.schema.layout import Layout
from rtfed.tasks.adaptation.methods.courses import ACTIONS_GY, LUNG, Course, course_of, state_size
from rtfed.tasks.adaptation.methods.environment import OBSERVATION, Environment, Outlook
from rtfed.tasks.adaptation.methods.nets import Nets, Perceptron
from rtfed.tasks.adaptation.methods.population import courses_from, profile_layout
from rtfed.tasks.adaptation.methods.scaling import three_levels
from rtfed.tasks.adaptation.settings import Settings

POLICIES = ("recommended", "dqn", "search", "td")
_WORST_SHORTFALL = 0.02
"""If the DQN's dose is expected to bring this much less than the search's, the search's is recommended."""
EPISODES = 5000
_Q_NET = Perceptron(OBSERVATION.size + 1, 120, 120, len(ACTIONS_GY))
_TARGET_UPDATES = 20
_PLACES = OBSERVATION.unpack(np.arange(OBSERVATION.size, dtype=float))
_TABLE_AXES = np.array([*_PLACES.log_odds, _PLACES.log_geuds[LUNG], _PLACES.log_lung_rate], dtype=np.intp)
"""What TD(0) knows of a state, at three levels each: the markers' part in both outcomes, lung gEUD and lung rate."""
_TABLE_SHAPE = 3 ** len(_TABLE_AXES), len(ACTIONS_GY)
_EARLY_SHARE = 0.2
_BATCH = 64
_MISSING_SHARE = 0.08
_WIDEST = 1.6
"""Start states are spread up to this much wider than the patients, so that the rare ones are learnt too."""


@dataclass(frozen=True, eq=False)
class Policy(Environment):
    """All that a choice of dose needs. It is the part of a model that travels to the sites to be scored."""

    observation_scales: FloatArray
    q_weights: FloatArray
    td_table: FloatArray

    @staticmethod
    def layout(settings: Settings) -> Layout:
        nets, profile = Nets.of(settings), profile_layout(settings.slots).size
        return Layout(
            chosen=nets.slots,
            scales=(2, state_size(nets.slots)),
            weights=nets.shape,
            variances=len(nets.used),
            doubt=(2, nets.inputs + nets.hidden, nets.inputs + nets.hidden),
            covariance=(profile, profile),
            lung_edge_gy=1,
            observation_scales=(2, OBSERVATION.size),
            q_weights=_Q_NET.layout,
            td_table=_TABLE_SHAPE,
        )

    def packed(self, settings: Settings) -> FloatArray:
        return self.layout(settings).pack(**{field.name: getattr(self, field.name) for field in fields(Policy)})

    def choices(self, outlook: Outlook) -> IntArray:
        """The number of each of `POLICIES`' dose, along the first axis; -1 if no dose is allowed."""
        q_values = _Q_NET(self.q_weights, _inputs(outlook.observation, self.observation_scales, early=False))
        td_values = self.td_table[_cell_of(outlook.observation, self.observation_scales)]
        dqn, search, td = choices = best(np.array([q_values, outlook.reward, td_values]), outlook.allowed)
        of_dqn, of_search, _ = np.take_along_axis(outlook.reward[None], choices[..., None], axis=-1)[..., 0]
        return np.array([np.where(of_dqn >= of_search - _WORST_SHORTFALL, dqn, search), dqn, search, td])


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


def explore(environment: Environment, settings: Settings, profiles: FloatArray, rng: np.random.Generator) -> Memory:
    """Plays one episode from each generated profile."""
    widened = profiles * rng.uniform(1, _WIDEST, (len(profiles), 1))
    generated = courses_from(widened, environment.scaling(len(settings.columns)))
    environment = replace(environment, chosen=np.arange(settings.slots))  # Generated courses have a column a slot.
    early = int(_EARLY_SHARE * len(profiles))

    def with_markers(markers: FloatArray) -> Course:
        return course_of(markers, generated.dose_gy[: len(markers)], generated.geud_gy[: len(markers)])

    week_2 = with_markers(generated.markers[:early] * np.array([1, 1, np.nan, np.nan])[:, None])
    markers = np.concatenate([environment.advance(week_2, settings, rng), generated.markers[early:]])
    missed = rng.random(markers.shape) < _MISSING_SHARE * rng.exponential(size=(len(markers), 1, 1))
    actions = np.abs(ACTIONS_GY - week_2.dose_gy[:, 1:2]).argmin(axis=1)
    late = environment.outlook(with_markers(np.where(missed, np.nan, markers)), settings)
    return Memory(late, environment.outlook(week_2, settings).observation, actions)


def best(values: FloatArray, allowed: BoolArray) -> IntArray:
    """The allowed dose of greatest value, as its number; -1 if none is allowed. NaN counts as the least value."""
    return np.where(allowed.any(axis=-1), np.where(allowed, np.fmax(values, -1e30), -np.inf).argmax(axis=-1), -1)


def train_dqn(memory: Memory, steps: int, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
    """The weights, and the mean reward of the greedy choice at each update of the target net."""
    late, early = memory.late, len(memory.early)
    parts = _inputs(memory.early, memory.scaling, early=True), _inputs(late.observation, memory.scaling, early=False)
    states = np.concatenate(parts).astype(np.float32)
    targets = np.concatenate([np.zeros((early, len(ACTIONS_GY))), late.reward]).astype(np.float32)
    taken = np.eye(len(ACTIONS_GY))[memory.early_action]
    # A dose that the rules forbid is never chosen, so its value matters little.
    loss_weights = np.concatenate([taken, np.where(late.allowed, 1, 0.05)]).astype(np.float32)
    adam = Optimiser(_Q_NET.start(rng).astype(np.float32), "adam-hat", momentum=0.9)
    episodes, rewards = np.arange(early), []
    for batches in np.array_split(rng.integers(len(states), size=(steps, _BATCH)), _TARGET_UPDATES):
        next_values = _Q_NET(adam.weights, states[early : 2 * early])
        choice = best(next_values, late.allowed[:early])
        targets[:early] = (next_values[episodes, choice] * (choice >= 0))[:, None]
        rewards.append(np.mean(late.reward[episodes, choice] * (choice >= 0)))
        for batch in batches:
            values, trace = _Q_NET.forward(adam.weights, states[batch])
            gradient, _ = _Q_NET.backward(adam.weights, trace, (values - targets[batch]) * loss_weights[batch])
            adam.step(gradient, 0.004 * (1 - adam.steps / steps))
    return adam.weights, np.array(rewards)


def train_td(memory: Memory) -> FloatArray:
    """Tabular TD(0) on the same steps from week 4. They end the episode, so their target is the reward."""
    table, visits = np.zeros(_TABLE_SHAPE), np.zeros(_TABLE_SHAPE[0])
    for cell, rewards in zip(_cell_of(memory.late.observation, memory.scaling), memory.late.reward, strict=True):
        visits[cell] += 1
        table[cell] += (rewards - table[cell]) / visits[cell]
    return table


def _cell_of(observation: FloatArray, scaling: FloatArray) -> IntArray:
    levels = three_levels((observation - scaling[0]) / scaling[1])[..., _TABLE_AXES]
    return np.asarray((levels + 1) @ 3 ** np.arange(len(_TABLE_AXES)), dtype=np.intp)


def _inputs(observation: FloatArray, scaling: FloatArray, *, early: bool) -> FloatArray:
    return np.concatenate([(observation - scaling[0]) / scaling[1], np.full_like(observation[..., :1], early)], axis=-1)
