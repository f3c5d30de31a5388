"""The model, and how it is fitted, adapted and scored."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.federation.local import LocalFederation
from rtfed.federation.protocol import Federation, Sites, Total
from rtfed.learners.counting import count_release, patient_count
from rtfed.privacy.release import Release
from rtfed.report.cells import too_few
from rtfed.schema.scores import Scores
from rtfed.tasks.adaptation.methods import agents, coverage, fitting, gan, population, scaling, scoring, width
from rtfed.tasks.adaptation.methods.courses import Course
from rtfed.tasks.adaptation.methods.nets import OUTCOMES, Nets
from rtfed.tasks.adaptation.methods.population import Normal
from rtfed.tasks.adaptation.methods.scaling import Scaling
from rtfed.tasks.adaptation.settings import Settings

_COUNT = count_release(share=2)
_GENERATED = 2000
_PRIOR_WORTH = 60.0
"""So many patients halve the variance of the prior."""
_LEAST_WORTH, _WORTH_A_PATIENT = 10.0, 0.5
"""A site builds on a shared model that is worth so many patients, and so many more for each of its own."""


@dataclass(frozen=True, eq=False)
class Model(agents.Policy):
    mean: FloatArray
    """With `covariance`, of the profiles."""
    generator: FloatArray
    """Empty without the GAN."""
    received: FloatArray
    """For each dose, 1 if enough patients in training are known to have received it."""
    learning_curve: FloatArray
    worth: FloatArray = field(default_factory=partial(np.zeros, 0))
    """One number: the patients without noise who would have taught it as much. Empty if that is not known."""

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
    patients, scales, normal = _described(federation, settings)
    prior = fitting.prior(Nets.of(settings), scales, normal.covariance, federation.rng)
    return _learnt(federation, settings, patients, scales, normal, prior)


def alone(local: LocalFederation[Course], settings: Settings) -> Model:
    """As `fit`, with the width of the prior chosen inside the site."""
    patients, scales, normal = _described(local, settings)
    prior = fitting.prior(Nets.of(settings), scales, normal.covariance, local.rng)
    return _learnt(local, settings, patients, scales, normal, width.best_prior(local, settings, scales, prior))


def adapted(shared: Model, alone: Model, local: LocalFederation[Course], settings: Settings) -> Model:
    """The site keeps its own model if the shared one is worth little more, or lacks a column that the site selected."""
    has_more_columns = len(alone.columns(settings)) > len(shared.columns(settings))
    if has_more_columns or shared.worth.sum() < _LEAST_WORTH + _WORTH_A_PATIENT * alone.worth.sum():
        return alone
    return _tuned(shared, local, settings)


def adapt(model: Model, local: LocalFederation[Course], settings: Settings) -> Model:
    return adapted(model, alone(local, settings), local, settings)


def score(model: Model, held_out: Sites, settings: Settings) -> Scores:
    return _scores(_totals(model, held_out, settings), settings)


def validate(model: Model, federation: Sites, settings: Settings) -> Scores:
    """As `score`, without what exact sums would tell of fewer than five patients."""
    main, _, agreement, *_ = totals = _totals(model, federation, settings)
    hidden = scoring.too_small(agreement)
    scores = _scores(totals, settings).items()
    return {name: score for name, score in scores if name not in hidden and not too_few(score.weight, main.noise_sd)}


evaluate = validate


def score_briefly(model: Model, held_out: Sites, settings: Settings) -> Scores:
    return scoring.paired(settings).scores(held_out.sum(scoring.releases(settings)[0], model.packed(settings)))


def with_agents(model: Model, settings: Settings, rng: np.random.Generator) -> Model:
    """New agents in the model's environment, perhaps for other settings of the reward. No patient is needed."""
    memory = agents.explore(model, settings, gan.generate(model.generator, model.normal, agents.EPISODES, rng), rng)
    q_weights, curve = agents.train_dqn(memory, settings.dqn_steps, rng)
    table = agents.train_td(memory)
    return replace(model, observation_scales=memory.scaling, q_weights=q_weights, td_table=table, learning_curve=curve)


def _described(federation: Federation, settings: Settings) -> tuple[float, Scaling, Normal]:
    """The number of patients, the scales of their state, and the distribution of their profiles."""
    patients = patient_count(federation, _COUNT)
    return patients, *population.fit(federation, settings, scaling.fit(federation, settings, patients), patients)


def _learnt(
    federation: Federation, settings: Settings, patients: float, scales: Scaling, normal: Normal, prior: fitting.Prior
) -> Model:
    """Generated patients who resemble the real ones, then the environment, and then the agents, which learn in it."""
    rng, nets, empty = federation.rng, Nets.of(settings), np.zeros(0)
    generator = gan.fit(federation, settings, scales, normal, patients) if settings.gan else empty
    profiles = gan.generate(generator, normal, agents.EPISODES, rng)
    generated = population.courses_from(profiles[:_GENERATED], scales) if settings.gan else None
    fitted = fitting.fit(federation, settings, scales, prior, patients, generated)
    without_agents = Model(
        chosen=scales.chosen,
        scales=np.array([scales.centre, scales.scale]),
        mean=normal.mean,
        covariance=normal.covariance,
        generator=generator,
        weights=fitted.weights,
        variances=fitted.variances,
        doubt=fitting.doubt(nets, fitted, prior, profiles[:, nets.state]),
        worth=fitted.effective_sizes[OUTCOMES].mean(keepdims=True),
        lung_edge_gy=np.array([coverage.lung_edge_gy(federation, settings, scales, patients)]),
        received=coverage.received(federation, settings),
        observation_scales=empty,
        q_weights=empty,
        td_table=empty,
        learning_curve=empty,
    )
    return with_agents(without_agents, settings, rng)


def _tuned(model: Model, local: Federation, settings: Settings) -> Model:
    """The nets move towards the site's patients, the less the more the model is worth. The agents learn again."""
    nets, scales, worth = Nets.of(settings), model.scaling(len(settings.columns)), model.worth.sum()
    usual, patients = fitting.prior(nets, scales, model.covariance, local.rng), patient_count(local, _COUNT)
    prior = replace(usual, mean=model.weights, sd=usual.sd / np.sqrt(1 + worth / _PRIOR_WORTH))
    fitted = fitting.fit(local, settings, scales, prior, patients)
    # The shared model may have seen these patients, so their numbers are not added.
    fitted = replace(fitted, effective_sizes=np.maximum(fitted.effective_sizes, worth))
    tuned = replace(
        model,
        weights=fitted.weights,
        variances=fitted.variances,
        doubt=fitting.doubt(nets, fitted, usual, model.normal.draw(_GENERATED, local.rng)[:, nets.state]),
        lung_edge_gy=np.maximum(model.lung_edge_gy, coverage.lung_edge_gy(local, settings, scales, patients)),
        received=np.maximum(model.received, coverage.received(local, settings)),
        worth=fitted.effective_sizes[OUTCOMES].mean(keepdims=True),
    )
    return with_agents(tuned, settings, local.rng)


def _totals(model: Model, held_out: Sites, settings: Settings) -> list[Total]:
    parameters = model.packed(settings)
    return [held_out.sum(release, parameters) for release in scoring.releases(settings)]


def _scores(totals: list[Total], settings: Settings) -> Scores:
    main, errors, agreement, *truth = totals
    found = scoring.brier_scores(errors) | scoring.agreement_scores(agreement)
    if truth:
        found |= scoring.true_scores(*truth)
    paired = scoring.paired(settings)
    details = {name: score for name, score in found.items() if score and name != paired.metric.name}
    return paired.scores(main) | details
