"""Scores an LKB model as a linear one is: on all patients, with each training patient as if left out."""

import math
from functools import partial

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.learners import lkb, lkb_noisy
from rtfed.learners.leaving_out import LeavingOut, Pull
from rtfed.learners.problem import Problem
from rtfed.learners.validation import Validation, Validator
from rtfed.privacy.release import F
from rtfed.schema.layout import Parts


class LkbValidation(Validation[F]):
    def __init__(self, doses: lkb.Doses, problem: Problem[F], *, by_site: bool = False) -> None:
        self._doses, pull = doses, partial(_pull, doses, problem.noisy)
        leaving_out = LeavingOut(problem, lkb_noisy.LEARNER, doses.layout, 1 + doses.fits_n, pull)
        Validator.__init__(self, problem, doses.layout.size, leaving_out, by_site=by_site)

    def _risk(self, weights: FloatArray, x: FloatArray) -> float:
        return float(self._doses.predict(weights, x))

    def _risk_left_out(self, leaving_out: LeavingOut[F], parameters: FloatArray, x: FloatArray, y: float) -> float:
        return float(lkb.risk(leaving_out.margin(parameters, x, y)))

    def _linear_weights(self, weights: FloatArray) -> FloatArray:
        return weights


def _pull(doses: lkb.Doses, noisy: bool, model: Parts, x: FloatArray, y: float, radius: float = math.nan) -> Pull:
    """A fitted n counts as one more term: gEUD's slope against log n."""
    terms = doses.terms(model, x)
    margin = float(model.coefficients[0] + model.coefficients[1] * terms[0])
    if noisy:
        return Pull(terms, margin, *lkb_noisy.slope_and_curvature(terms, margin, y, radius))
    _, slope, curvature = lkb.loss(np.array(margin), y)
    return Pull(terms, margin, float(slope), float(curvature))
