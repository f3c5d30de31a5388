"""The GAN. Only the discriminator's gradient sees patients; the generator learns from the discriminator alone.

The generator adds to draws from the normal distribution of profiles, so it starts out as that distribution.
"""

import numpy as np
from scipy.special import expit

from rtfed.arrays import FloatArray
from rtfed.federation.descent import Optimiser
from rtfed.federation.protocol import Federation
from rtfed.federation.settling import settled
from rtfed.privacy.release import Release
from rtfed.schema.layout import Layout
from rtfed.tasks.adaptation.methods.courses import Course
from rtfed.tasks.adaptation.methods.nets import Perceptron
from rtfed.tasks.adaptation.methods.population import Normal, profile_layout, profile_of
from rtfed.tasks.adaptation.methods.scaling import Scaling, recipe_shape, scaled
from rtfed.tasks.adaptation.settings import Settings

_BATCH = 512
"""Of generated profiles. It is fixed, so that nothing about it depends on the patients."""
_UNITS = 32
_CLIP = 3.0


def generate(weights: FloatArray, normal: Normal, count: int, rng: np.random.Generator) -> FloatArray:
    """`count` profiles. Without the generator's `weights`, they are the normal distribution's."""
    draws = normal.draw(count, rng)
    return draws + _generator(normal)(weights, draws) if len(weights) else draws


def release(settings: Settings) -> Release[Course]:
    discriminator, layout = _discriminator(settings.slots)

    def on_real(course: Course, parameters: FloatArray) -> FloatArray:
        given = layout.unpack(parameters)
        profile = profile_of(*scaled(course, given.recipe), settings.slots)
        return _gradient(discriminator, given.weights, profile[None], real=True)

    return Release(
        name="discriminator",
        summary="The gradient with which the GAN's discriminator learns to tell real courses from generated ones.",
        function=on_real,
        size=discriminator.layout.size,
        parameters=layout.size,
        clip=_CLIP,
        share=30,
        calls=settings.gan_steps,
    )


def fit(federation: Federation, settings: Settings, scales: Scaling, normal: Normal, patients: float) -> FloatArray:
    """The generator's weights, by the non-saturating loss: it maximises log D(G(z))."""
    rng, on_real, steps = federation.rng, release(settings), settings.gan_steps
    generator, (discriminator, layout) = _generator(normal), _discriminator(settings.slots)
    g, d = (Optimiser(net.start(rng), "adam-hat", momentum=0.5) for net in (generator, discriminator))
    for pace in np.linspace(1, 0, steps, endpoint=False):
        d.weights = settled(d.weights, arbitrary=True)  # The two nets' contest amplifies rounding.
        real = federation.sum(on_real, layout.pack(weights=d.weights, recipe=scales.recipe)).value / patients
        draws = normal.draw(_BATCH, rng)
        shifts, g_trace = generator.forward(g.weights, draws)
        d.step(real + _gradient(discriminator, d.weights, draws + shifts, real=False) / _BATCH, 0.05 * pace)
        log_odds, d_trace = discriminator.forward(d.weights, draws + shifts)
        _, by_profiles = discriminator.backward(d.weights, d_trace, (expit(log_odds) - 1) / _BATCH)
        g.step(generator.backward(g.weights, g_trace, by_profiles)[0], 0.004 * pace)
    return settled(g.weights, arbitrary=True)


def _generator(normal: Normal) -> Perceptron:
    return Perceptron(len(normal.mean), _UNITS, len(normal.mean))


def _discriminator(slots: int) -> tuple[Perceptron, Layout]:
    """With the parameters of its release."""
    net = Perceptron(profile_layout(slots).size, _UNITS, 1)
    return net, Layout(weights=net.layout, recipe=recipe_shape(slots))


def _gradient(discriminator: Perceptron, weights: FloatArray, profiles: FloatArray, *, real: bool) -> FloatArray:
    """Of the cross-entropy. Generated rows are clipped as real ones are, so that equal distributions balance."""
    log_odds, trace = discriminator.forward(weights, profiles)
    return discriminator.backward(weights, trace, expit(log_odds) - real, clip=_CLIP)[0]
