"""The model, how it is fitted, and the doses that it chooses."""

from dataclasses import dataclass, replace

import numpy as np

from rtfed.arrays import FloatArray, IntArray
from rtfed.federation.protocol import Federation
from rtfed.learners.counting import count_release, patient_count
from rtfed.privacy.release import Release
from rtfed.tasks.adaptation import agents, coverage, fitting, gan, population, scaling
from rtfed.tasks.adaptation.courses import Course
from rtfed.tasks.adaptation.environment import Environment, Outlook
from rtfed.tasks.adaptation.nets import Nets
from rtfed.tasks.adaptation.population import Normal
from rtfed.tasks.adaptation.scaling import Scaling
from rtfed.tasks.adaptation.settings import Settings

POLICIES = ("recommended", "dqn", "search", "td")
WORST_SHORTFALL = 0.02
"""If the DQN's dose is expected to bring this much less than the search's, the search's is recommended."""
_COUNT = count_release(share=2)
_GENERATED = 2000
_ADAPTING = 0.4
"""How far a site may move the shared weights, against how far the study moved them from its prior."""


@dataclass(frozen=True, eq=False)
class Policy:
    """All that a choice of dose needs."""

    chosen: IntArray
    """The columns of the state, as in `Scaling`."""
    scales: FloatArray
    weights: FloatArray
    variances: FloatArray
    doubt: FloatArray
    covariance: FloatArray
    lung_edge_gy: FloatArray
    observation_scales: FloatArray
    q_weights: FloatArray
    td_table: FloatArray

    def scaling(self, settings: Settings) -> Scaling:
        return Scaling(self.chosen.astype(np.int64), len(settings.columns), *self.scales)

    def environment(self, settings: Settings) -> Environment:
        learnt = self.weights, self.variances, self.doubt, self.covariance, float(self.lung_edge_gy[0])
        return Environment(settings, self.scaling(settings), *learnt)

    def choices(self, outlook: Outlook) -> IntArray:
        """The number of each of `POLICIES`' dose, along the first axis; -1 if no dose is allowed."""
        values = [
            agents.q_values(self.q_weights, self.observation_scales, outlook.observation),
            outlook.reward,
            self.td_table[agents.cell_of(outlook.observation, self.observation_scales)],
        ]
        dqn, search, td = choices = agents.best(np.array(values), outlook.allowed)
        rewards = np.take_along_axis(outlook.reward[None], choices[:2, ..., None], axis=-1)[..., 0]
        return np.array([np.where(rewards[0] >= rewards[1] - WORST_SHORTFALL, dqn, search), dqn, search, td])


@dataclass(frozen=True, eq=False)
class Model(Policy):
    mean: FloatArray
    """With `covariance`, of the profiles."""
    generator: FloatArray
    """Empty without the GAN."""
    received: FloatArray
    """For each dose, 1 if it is known that patients in training received it."""
    learning_curve: FloatArray

    @property
    def normal(self) -> Normal:
        return Normal(self.mean, self.covariance)


def releases(settings: Settings) -> list[Release[Course]]:
    return [
        _COUNT,
        scaling.release(settings),
        population.release(settings),
        *[gan.release(settings)] * settings.gan,
        *fitting.releases(settings),
        *coverage.releases(settings),
    ]


def fit(federation: Federation, settings: Settings) -> Model:
    rng = federation.rng
    patients = patient_count(federation, _COUNT)
    scales, normal = population.fit(federation, settings, patients)
    generator = gan.fit(federation, settings, scales, normal, patients) if settings.gan else np.zeros(0)
    profiles = gan.generate(generator, normal, agents.EPISODES, rng)
    generated = population.courses_from(profiles[:_GENERATED], scales) if settings.gan else None
    prior = fitting.prior(Nets.of(settings), scales, normal.covariance, rng)
    fitted = fitting.fit(federation, settings, scales, prior, patients, generated)
    doubt = fitting.doubt(Nets.of(settings), fitted, prior, profiles[:, : len(scales.centre)])
    edge_gy = coverage.lung_edge_gy(federation, settings, scales, patients)
    environment = Environment(settings, scales, fitted.weights, fitted.variances, doubt, normal.covariance, edge_gy)
    return _with_agents(environment, normal, generator, coverage.received(federation, settings), rng)


def adapt(model: Model, local: Federation, settings: Settings) -> Model:
    """The nets move towards the site's patients, and the agents learn again. The stated uncertainty stays."""
    scales = model.scaling(settings)
    prior = fitting.prior(Nets.of(settings), scales, model.covariance, local.rng)
    prior = replace(prior, mean=model.weights, sd=_ADAPTING * prior.sd)
    fitted = fitting.fit(local, settings, scales, prior, patient_count(local, _COUNT))
    environment = replace(model.environment(settings), weights=fitted.weights, variances=fitted.variances)
    received = np.maximum(model.received, coverage.received(local, settings))
    return _with_agents(environment, model.normal, model.generator, received, local.rng)


def with_reward(model: Model, settings: Settings) -> Model:
    """Agents for other settings of the reward, in the same environment. No patient is needed."""
    rng = np.random.default_rng(0)
    return _with_agents(model.environment(settings), model.normal, model.generator, model.received, rng)


def _with_agents(
    environment: Environment, normal: Normal, generator: FloatArray, received: FloatArray, rng: np.random.Generator
) -> Model:
    scales = environment.scales
    memory = agents.explore(environment, gan.generate(generator, normal, agents.EPISODES, rng), rng)
    q_weights, learning_curve = agents.train_dqn(memory, environment.settings.dqn_steps, rng)
    return Model(
        chosen=scales.chosen,
        scales=np.array([scales.centre, scales.scale]),
        weights=environment.weights,
        variances=environment.variances,
        doubt=environment.doubt,
        covariance=normal.covariance,
        lung_edge_gy=np.array([environment.lung_edge_gy]),
        observation_scales=memory.scaling,
        q_weights=q_weights,
        td_table=agents.train_td(memory),
        mean=normal.mean,
        generator=generator,
        received=received,
        learning_curve=learning_curve,
    )
