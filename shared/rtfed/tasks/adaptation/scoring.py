"""Scores on held-out patients: what their outcomes and their clinic's doses show and, if simulated, the truth."""

from collections.abc import Callable
from dataclasses import fields
from itertools import accumulate, pairwise
from math import prod

import numpy as np

from rtfed.arrays import FloatArray, IntArray
from rtfed.federation.protocol import Federation, Total
from rtfed.phantoms.courses import Truth, true_reward
from rtfed.privacy.release import HELD_OUT, Release
from rtfed.schema.scores import Metric, Score, Scores
from rtfed.scores.ratios import ratio
from rtfed.tasks.adaptation import agents
from rtfed.tasks.adaptation.courses import ACTIONS_GY, DOSING, Course
from rtfed.tasks.adaptation.environment import OBSERVED, Outlook
from rtfed.tasks.adaptation.model import POLICIES, Model, Policy
from rtfed.tasks.adaptation.nets import OUTCOMES, Nets
from rtfed.tasks.adaptation.settings import Settings

BRIER = Metric(
    name="brier",
    label="Brier score",
    unit="",
    higher_is_better=False,
    meaning="The Brier score is the mean squared difference between an outcome and the chance that the model gave it at"
    " the dose received, over local control and pneumonitis. It tests the learned environment; no record can show"
    " what another dose would have done.",
    decimals=3,
)
TRUE_REWARD = Metric(
    name="true_reward",
    label="True reward",
    unit="",
    higher_is_better=True,
    meaning="The true reward is the simulator's own value of the recommended dose: the chance of control without"
    " pneumonitis (or the study's other reward), and nothing where the true risk is past the limit.",
    decimals=3,
)
VERDICTS = ("good", "bad", "potentially good")
KNOWN_POLICIES = (*POLICIES, "protocol", "clinic", "informed", "clairvoyant", "fixed")
MEASURES = ("reward", "over_limit", "control", "risk", "dose_gy")
"""The truth is scored as `MEASURE/POLICY`."""
_SAME_GY = 0.2


def packed_truth(truth: Truth) -> FloatArray:
    doses_gy = [truth.protocol_gy, truth.clinic_gy, truth.informed_gy["cure"], truth.informed_gy["control"]]
    return np.concatenate([truth.control, truth.risk, doses_gy])


def delivered(choices: IntArray, outlook: Outlook) -> IntArray:
    """A patient for whom no dose qualifies is scored at the lowest one in the protocol's range."""
    return np.where(choices >= 0, choices, outlook.in_range.argmax(axis=-1))


def verdict(controlled: bool, pneumonitis: bool, more_gy: float) -> str:
    """The paper's judgement of a dose that is `more_gy` above the clinic's, in the light of what happened."""
    more_gy = round(more_gy, 6)
    if not controlled:
        return "good" if (more_gy < -_SAME_GY if pneumonitis else more_gy > _SAME_GY) else "bad"
    if pneumonitis:
        return "good" if more_gy < 0 else "bad"
    return "good" if abs(more_gy) <= _SAME_GY else "bad" if more_gy > 0 else "potentially good"


def releases(settings: Settings) -> list[Release[Course]]:
    def release(name: str, summary: str, function: _Scorer, size: int, clip: float, share: float) -> Release[Course]:
        return Release(
            name=name,
            summary=summary,
            function=lambda course, flat: function(course, _policy(flat, shapes), settings),
            size=size,
            parameters=sum(map(prod, shapes)),
            clip=clip,
            share=share,
            parts=HELD_OUT,
        )

    shapes = _shapes(settings)
    measured = [
        release("outcomes", "The squared errors of the predicted control and pneumonitis.", _outcomes, 4, 2.0, 2),
        release("agreement", "How the model's doses differ from the clinic's, and each other.", _agreement, 12, 3.0, 1),
    ]
    if settings.score_by == "outcomes":
        return measured
    size = 1 + len(MEASURES) * (len(KNOWN_POLICIES) - 1 + len(ACTIONS_GY))
    return [*measured, release("truth", "The simulator's truth; real patients have none.", _truth, size, 45.0, 1)]


def score(model: Model, held_out: Federation, settings: Settings) -> Scores:
    outcomes, agreement, *truth = (held_out.sum(release, _flat(model)) for release in releases(settings))
    counts, squares = outcomes.value.reshape(2, 2)
    found = {
        BRIER.name: _brier(outcomes),
        "brier/control": ratio(squares[0], counts[0], outcomes.noise_sd),
        "brier/risk": ratio(squares[1], counts[1], outcomes.noise_sd),
    }
    everyone, qualified, apart, compared, *rest = agreement.value
    found["no_dose_share"] = ratio(everyone - qualified, everyone, agreement.noise_sd)
    found["dqn_to_search_gy"] = ratio(apart, qualified, agreement.noise_sd)
    for name, total in zip(("recommended", "search", "td"), rest, strict=False):
        if (square := ratio(total, compared, agreement.noise_sd, unit=4)) and square.value > 0:
            root = float(np.sqrt(square.value))
            found[f"rmse_gy/{name}"] = Score(root, square.weight, square.noise_sd / (2 * root))
    for name, total in zip((*VERDICTS, "clinic good"), rest[4:], strict=True):
        found[f"verdict/{name}"] = ratio(total, rest[3], agreement.noise_sd)
    for total in truth:
        count, rows = total.value[0], total.value[1:].reshape(-1, len(MEASURES))
        rows, fixed = np.split(rows, [len(KNOWN_POLICIES) - 1])
        for policy, row in zip(KNOWN_POLICIES, [*rows, fixed[fixed[:, 0].argmax()]], strict=True):
            found |= {
                f"{name}/{policy}": ratio(x, count, total.noise_sd) for name, x in zip(MEASURES, row, strict=True)
            }
        found[TRUE_REWARD.name] = found["reward/recommended"]
    return {name: one for name, one in found.items() if one}


def score_briefly(model: Model, held_out: Federation, settings: Settings) -> Scores:
    if settings.score_by == "truth":
        total = held_out.sum(releases(settings)[-1], _flat(model))
        name, found = TRUE_REWARD.name, ratio(total.value[1], total.value[0], total.noise_sd)
    else:
        name, found = BRIER.name, _brier(held_out.sum(releases(settings)[0], _flat(model)))
    return {name: found} if found else {}


def gap_closed(scores: Scores, policy: str = "recommended") -> float:
    """The policy's share of the way from the best fixed dose to the best policy that sees the same measurements."""
    own, fixed, informed = (scores[f"reward/{name}"].value for name in (policy, "fixed", "informed"))
    return (own - fixed) / (informed - fixed) if informed > fixed else np.nan


def _brier(total: Total) -> Score | None:
    counts, squares = total.value.reshape(2, 2).sum(axis=1)
    return ratio(squares, counts, np.sqrt(2) * total.noise_sd)


def _flat(model: Model) -> FloatArray:
    return np.concatenate([getattr(model, field.name).ravel() for field in fields(Policy)])


_Scorer = Callable[[Course, Policy, Settings], FloatArray]


def _shapes(settings: Settings) -> list[tuple[int, ...]]:
    """Of the fields of a `Policy`."""
    nets, slots = Nets.of(settings), settings.slots
    environment = [(2, DOSING + 2 * slots), nets.shape, nets.shape[:1], (2, *[nets.inputs + nets.hidden] * 2)]
    learners = [(2, OBSERVED), (agents.Q_NET.weight_count,), agents.TABLE_SHAPE]
    return [(slots,), *environment, (DOSING + 3 * slots,) * 2, (1,), *learners]


def _policy(flat: FloatArray, shapes: list[tuple[int, ...]]) -> Policy:
    ends = pairwise(accumulate(map(prod, shapes), initial=0))
    chosen, *rest = (flat[start:end].reshape(shape) for (start, end), shape in zip(ends, shapes, strict=True))
    return Policy(chosen.astype(np.int64), *rest)


def _outcomes(course: Course, policy: Policy, settings: Settings) -> FloatArray:
    errors, known = Nets.of(settings).errors(policy.weights, course, policy.scaling(settings).recipe)
    return np.array([known[2, OUTCOMES], errors[2, OUTCOMES] ** 2])


def _agreement(course: Course, policy: Policy, settings: Settings) -> FloatArray:
    outlook = policy.environment(settings).outlook(course)
    choices = policy.choices(outlook)
    recommended, dqn, search, td = ACTIONS_GY[delivered(choices, outlook)]
    clinic_gy = float(course.dose_gy[2])
    values = np.zeros(12)
    values[:3] = 1, choices[0] >= 0, abs(dqn - search)
    if np.isfinite(clinic_gy):
        values[3:7] = 1, *((np.array([recommended, search, td]) - clinic_gy) / 2) ** 2
        if course.known[2, OUTCOMES].all():
            controlled, pneumonitis = map(bool, course.values[2, OUTCOMES])
            judged = verdict(controlled, pneumonitis, recommended - clinic_gy)
            values[7:] = 1, *(judged == name for name in VERDICTS), controlled and not pneumonitis
    return values


def _truth(course: Course, policy: Policy, settings: Settings) -> FloatArray:
    """The measures of each policy, and then of each fixed dose, moved into the protocol's range where it must be."""
    doses = len(ACTIONS_GY)
    if not len(course.truth):
        return np.zeros(1 + len(MEASURES) * (len(KNOWN_POLICIES) - 1 + doses))
    outlook = policy.environment(settings).outlook(course)
    control, risk, doses_gy = np.split(course.truth, [doses, 2 * doses])
    reward = true_reward(settings.reward, control, risk)
    protocol, clinic, *informed = np.abs(doses_gy[:, None] - ACTIONS_GY).argmin(axis=1)
    others = [protocol, clinic, informed[settings.reward == "control"], agents.best(reward, outlook.in_range)]
    fixed = np.arange(doses).clip(outlook.in_range.argmax(), doses - 1 - outlook.in_range[::-1].argmax())
    taken = np.concatenate([delivered(policy.choices(outlook), outlook), others, fixed])
    return np.append(1, np.array([reward, risk > settings.risk_limit, control, risk, ACTIONS_GY]).T[taken])
