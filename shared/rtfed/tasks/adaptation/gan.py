"""The GAN. Only the discriminator's gradient sees patients; the generator learns from the discriminator alone.

The generator reshapes draws from the normal distribution of profiles, so it starts out as that distribution.
"""

import numpy as np
from scipy.special import expit

from rtfed.arrays import FloatArray
from rtfed.federation.protocol import Federation
from rtfed.federation.settling import settled
from rtfed.privacy.release import Release
from rtfed.tasks.adaptation.courses import DOSING, Course
from rtfed.tasks.adaptation.perceptron import Adam, Perceptron
from rtfed.tasks.adaptation.population import Normal, profile_of
from rtfed.tasks.adaptation.scaling import Scaling, recipe_size, scaled
from rtfed.tasks.adaptation.settings import Settings

BATCH = 512
"""Of generated profiles. It is fixed, so that nothing about it depends on the patients."""
_UNITS = 32
_CLIP = 3.0


def generator(slots: int) -> Perceptron:
    return Perceptron((DOSING + 3 * slots, _UNITS, DOSING + 3 * slots))


def generate(weights: FloatArray, normal: Normal, count: int, rng: np.random.Generator) -> FloatArray:
    """Profiles. Without weights, they are the normal distribution's."""
    draws = normal.draw(count, rng)
    return draws + generator((len(normal.mean) - DOSING) // 3)(weights, draws) if len(weights) else draws


def release(settings: Settings) -> Release[Course]:
    slots, discriminator = settings.slots, _discriminator(settings.slots)

    def on_real(course: Course, parameters: FloatArray) -> FloatArray:
        profile = profile_of(*scaled(course, parameters[discriminator.weight_count :]), slots)
        return _gradient(discriminator, parameters, profile[None], real=True)

    return Release(
        name="discriminator",
        summary="The gradient with which the GAN's discriminator learns to tell real courses from generated ones.",
        function=on_real,
        size=discriminator.weight_count,
        parameters=discriminator.weight_count + recipe_size(slots),
        clip=_CLIP,
        share=30,
        calls=settings.gan_steps,
    )


def fit(federation: Federation, settings: Settings, scales: Scaling, normal: Normal, patients: float) -> FloatArray:
    """The generator's weights."""
    rng, on_real, steps = federation.rng, release(settings), settings.gan_steps
    maker, judge = generator(settings.slots), _discriminator(settings.slots)
    making = Adam(maker.start(rng), rate=0.004, steps=steps, momentum=0.5)
    judging = Adam(judge.start(rng), rate=0.05, steps=steps, momentum=0.5)
    for _ in range(steps):
        judging.weights = settled(judging.weights, arbitrary=True)  # The two nets' contest amplifies rounding.
        real = federation.sum(on_real, np.concatenate([judging.weights, scales.recipe.ravel()])).value / patients
        draws = normal.draw(BATCH, rng)
        made = maker.forward(making.weights, draws)
        profiles = draws + made[-1][0]
        judging.step(real + _gradient(judge, judging.weights, profiles, real=False) / BATCH)
        judged = judge.forward(judging.weights, profiles)
        _, errors = judge.backward(judging.weights, judged, (expit(judged[-1][0]) - 1) / BATCH)
        making.step(maker.backward(making.weights, made, errors)[0])
    return settled(making.weights, arbitrary=True)


def _discriminator(slots: int) -> Perceptron:
    return Perceptron((DOSING + 3 * slots, _UNITS, 1))


def _gradient(discriminator: Perceptron, weights: FloatArray, profiles: FloatArray, *, real: bool) -> FloatArray:
    """Generated rows are clipped as real ones are; otherwise the two would not balance where they are alike."""
    trace = discriminator.forward(weights, profiles)
    return discriminator.backward(weights, trace, expit(trace[-1][0]) - real, clip=_CLIP)[0]
