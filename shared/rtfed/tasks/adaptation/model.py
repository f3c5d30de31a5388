"""The model, and how it is fitted, adapted and scored."""

from dataclasses import dataclass, replace

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Federation, Sites
from rtfed.learners.counting import count_release, patient_count
from rtfed.privacy.release import Release
from rtfed.schema.scores import Scores
from rtfed.tasks.adaptation.methods import agents, coverage, fitting, gan, population, scaling, scoring
from rtfed.tasks.adaptation.methods.courses import Course
from rtfed.tasks.adaptation.methods.nets import Nets
from rtfed.tasks.adaptation.methods.population import Normal
from rtfed.tasks.adaptation.settings import Settings

_COUNT = count_release(share=2)
_GENERATED = 2000
_ADAPTING = 0.4
"""The standard deviation of a site's prior around the shared weights, against that of the study's prior."""


@dataclass(frozen=True, eq=False)
class Model(agents.Policy):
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
        *([gan.release(settings)] if settings.gan else []),
        *fitting.releases(settings),
        *coverage.releases(settings),
        *scoring.releases(settings),
    ]


def fit(federation: Federation, settings: Settings) -> Model:
    rng, nets = federation.rng, Nets.of(settings)
    # The state, and generated patients who resemble the real ones in it.
    patients = patient_count(federation, _COUNT)
    scales, normal = population.fit(federation, settings, scaling.fit(federation, settings, patients), patients)
    generator = gan.fit(federation, settings, scales, normal, patients) if settings.gan else np.zeros(0)
    profiles = gan.generate(generator, normal, agents.EPISODES, rng)
    # The environment: the transition and outcome nets, and how uncertain they are.
    generated = population.courses_from(profiles[:_GENERATED], scales) if settings.gan else None
    prior = fitting.prior(nets, scales, normal.covariance, rng)
    fitted = fitting.fit(federation, settings, scales, prior, patients, generated)
    posterior = fitting.posterior_covariance(nets, fitted, prior, profiles[:, nets.state])
    edge_gy = coverage.lung_edge_gy(federation, settings, scales, patients)
    received, none = coverage.received(federation, settings), np.zeros(0)
    learnt = fitted.weights, fitted.variances, posterior, normal.covariance, np.array([edge_gy])
    environment = scales.chosen, np.array([scales.centre, scales.scale]), *learnt
    # The agents, which learn in it.
    untrained = agents.Policy(*environment, observation_scales=none, q_weights=none, td_table=none)
    model = Model(**vars(untrained), mean=normal.mean, generator=generator, received=received, learning_curve=none)
    return with_agents(model, settings, rng)


def adapt(model: Model, local: Federation, settings: Settings) -> Model:
    """The nets move towards the site's patients, and the agents learn again. The stated uncertainty stays."""
    scales = model.scaling(len(settings.columns))
    prior = fitting.prior(Nets.of(settings), scales, model.covariance, local.rng)
    prior = replace(prior, mean=model.weights, sd=_ADAPTING * prior.sd)
    fitted = fitting.fit(local, settings, scales, prior, patient_count(local, _COUNT))
    received = np.maximum(model.received, coverage.received(local, settings))
    adapted = replace(model, weights=fitted.weights, variances=fitted.variances, received=received)
    return with_agents(adapted, settings, local.rng)


def score(model: Model, held_out: Sites, settings: Settings) -> Scores:
    parameters = model.packed(settings)
    errors, agreement, *truth = (held_out.sum(release, parameters) for release in scoring.releases(settings))
    found = scoring.brier_scores(errors) | scoring.agreement_scores(agreement)
    if truth:
        found |= scoring.true_scores(*truth)
    return {name: value for name, value in found.items() if value}


def score_briefly(model: Model, held_out: Sites, settings: Settings) -> Scores:
    errors, _, *truth = scoring.releases(settings)
    total = held_out.sum(truth[0] if truth else errors, model.packed(settings))
    found = scoring.true_scores(total, briefly=True) if truth else scoring.brier_scores(total)
    return {name: value for name, value in found.items() if value}


def with_agents(model: Model, settings: Settings, rng: np.random.Generator) -> Model:
    """New agents in the model's environment, perhaps for other settings of the reward. No patient is needed."""
    memory = agents.explore(model, settings, gan.generate(model.generator, model.normal, agents.EPISODES, rng), rng)
    q_weights, curve = agents.train_dqn(memory, settings.dqn_steps, rng)
    table = agents.train_td(memory)
    return replace(model, observation_scales=memory.scaling, q_weights=q_weights, td_table=table, learning_curve=curve)
