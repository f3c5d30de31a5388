"""Scores on held-out patients: what their outcomes and their clinic's doses show and, if simulated, the truth."""

from collections.abc import Callable
from functools import partial

import numpy as np

from rtfed.arrays import FloatArray, IntArray
from rtfed.federation.protocol import Total
from rtfed.privacy.release import HELD_OUT, Release
from rtfed.report.cells import hidden
from rtfed.schema.layout import Layout
from rtfed.schema.scores import Metric, Score, Scores
from rtfed.scores.ratios import ratio
from rtfed.tasks.adaptation.methods.agents import POLICIES, Policy, best
from rtfed.tasks.adaptation.methods.courses import ACTIONS_GY, LUNG, TUMOUR, Course
from rtfed.tasks.adaptation.methods.environment import Environment, Outlook, reward
from rtfed.tasks.adaptation.methods.gain import SUMS, Paired
from rtfed.tasks.adaptation.methods.nets import OUTCOMES, Nets
from rtfed.tasks.adaptation.methods.untrained import untrained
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
_PAIRED_BRIER = Paired(metric=BRIER, usual=0.15, units=(0.8, 0.3), usual_sds=(0.155, 0.075))
_PAIRED_REWARD = Paired(metric=TRUE_REWARD, usual=0.55, units=(1.2, 1.2), usual_sds=(0.28, 0.2))
MAIN = "gain"
VERDICTS = ("good", "bad", "potentially good")
TRUTH = Layout(control=len(ACTIONS_GY), risk=len(ACTIONS_GY), baselines_gy=3)
"""A simulated patient's chances at each dose, and the doses of the protocol, the clinic and the informed policy."""
_KNOWN_POLICIES = (*POLICIES, "protocol", "clinic", "informed", "clairvoyant")
_MEASURES = ("reward", "over_limit", "control", "risk", "dose_gy")
_SAME_GY, _UNIT_GY = 0.2, 2
_AGREEMENT = Layout(patients=(), qualified=(), apart_gy=(), compared=(), squares=3, judged=(), verdicts=4)
_TRUE_VALUES = Layout(patients=(), policies=(len(_KNOWN_POLICIES), 5), fixed=(len(ACTIONS_GY), 5))


def delivered(choices: IntArray, outlook: Outlook) -> IntArray:
    """A patient for whom no dose qualifies is scored at the lowest one in the protocol's range, or else of all."""
    return np.where(choices >= 0, choices, outlook.in_range.argmax(axis=-1))


def verdict(controlled: bool, pneumonitis: bool, more_gy: float) -> str:
    """The paper's judgement of a dose that is `more_gy` above the clinic's, in the light of what happened."""
    more_gy = round(more_gy, 6)
    if not controlled:
        return "good" if (more_gy < -_SAME_GY if pneumonitis else more_gy > _SAME_GY) else "bad"
    if pneumonitis:
        return "good" if more_gy < 0 else "bad"
    return "good" if abs(more_gy) <= _SAME_GY else "bad" if more_gy > 0 else "potentially good"


def paired(settings: Settings) -> Paired:
    return _PAIRED_REWARD if settings.score_by == "truth" else _PAIRED_BRIER


def releases(settings: Settings) -> list[Release[Course]]:
    layout = Policy.layout(settings)
    release = partial(Release[Course], parameters=layout.size, parts=HELD_OUT)

    def of(score: Callable[[Course, Policy, Settings], FloatArray]) -> Callable[[Course, FloatArray], FloatArray]:
        return lambda course, parameters: score(course, Policy(**vars(layout.unpack(parameters))), settings)

    main = f"The {paired(settings).metric.label}, and by how much it is better than the untrained model's."
    errors = "The squared errors of the predicted control and pneumonitis."
    doses = "How the model's doses differ from the clinic's, and each other."
    truth = "The simulator's truth; real patients have none."
    everything = [
        release(name=MAIN, summary=main, function=of(_beside_untrained), size=SUMS.size, clip=1.0, share=7),
        release(name="outcomes", summary=errors, function=of(_squared_errors), size=4, clip=1.6, share=1),
        release(name="agreement", summary=doses, function=of(_agreement), size=_AGREEMENT.size, clip=3.0, share=2),
        release(name="truth", summary=truth, function=of(_true_values), size=_TRUE_VALUES.size, clip=45.0, share=1),
    ]
    return everything if settings.score_by == "truth" else everything[:-1]


def brier_scores(total: Total) -> dict[str, Score | None]:
    counts, squares = total.value.reshape(2, 2)
    return {
        BRIER.name: ratio(squares.sum(), counts.sum(), np.sqrt(2) * total.noise_sd),
        "brier/control": ratio(squares[TUMOUR], counts[TUMOUR], total.noise_sd),
        "brier/risk": ratio(squares[LUNG], counts[LUNG], total.noise_sd),
    }


def agreement_scores(total: Total) -> dict[str, Score | None]:
    sums, mean = _AGREEMENT.unpack(total.value), partial(ratio, noise_sd=total.noise_sd)
    found = {
        "no_dose_share": mean(float(sums.patients - sums.qualified), float(sums.patients)),
        "dqn_to_search_gy": mean(float(sums.apart_gy), float(sums.qualified)),
    }
    for name, squares in zip(("recommended", "search", "td"), sums.squares, strict=True):
        if (square := mean(squares, float(sums.compared), unit=_UNIT_GY**2)) and square.value > 0:
            root = float(np.sqrt(square.value))
            found[f"rmse_gy/{name}"] = Score(root, square.weight, square.noise_sd / (2 * root))
    verdicts = zip((*VERDICTS, "clinic good"), sums.verdicts, strict=True)
    return found | {f"verdict/{name}": mean(count, float(sums.judged)) for name, count in verdicts}


def too_small(total: Total) -> set[str]:
    """Of the `agreement_scores`, the shares that would tell of fewer than five patients."""
    sums = _AGREEMENT.unpack(total.value)
    *verdicts, clinic = sums.verdicts
    tables = {
        ("no_dose_share", "dqn_to_search_gy"): [sums.patients - sums.qualified, sums.qualified],
        ("verdict/clinic good",): [clinic, sums.judged - clinic],
    }
    names = {name for names, counts in tables.items() if hidden(counts, total.noise_sd).any() for name in names}
    marks = zip(VERDICTS, hidden(verdicts, total.noise_sd), strict=True)
    return names | {f"verdict/{name}" for name, is_hidden in marks if is_hidden}


def true_scores(total: Total) -> dict[str, Score | None]:
    """Each `MEASURE/POLICY`. The policy "fixed" is the best of the fixed doses."""
    sums = _TRUE_VALUES.unpack(total.value)
    mean = partial(ratio, denominator=float(sums.patients), noise_sd=total.noise_sd)
    rows = dict(zip(_KNOWN_POLICIES, sums.policies, strict=True), fixed=sums.fixed[sums.fixed[:, 0].argmax()])
    return {f"{name}/{policy}": mean(rows[policy][n]) for policy in rows for n, name in enumerate(_MEASURES)}


def gap_closed(scores: Scores, policy: str = "recommended") -> float:
    """The policy's share of the way from the best fixed dose to the best policy that sees the same measurements."""
    achieved, fixed, informed = (scores[f"reward/{name}"].value for name in (policy, "fixed", "informed"))
    return (achieved - fixed) / (informed - fixed) if informed > fixed else np.nan


def _squared_errors(course: Course, policy: Environment, settings: Settings) -> FloatArray:
    errors, known = Nets.of(settings).errors(policy.weights, course, policy.scaling(course.columns).recipe)
    return np.array([known[2, OUTCOMES], errors[2, OUTCOMES] ** 2])


def _beside_untrained(course: Course, policy: Policy, settings: Settings) -> FloatArray:
    rival = untrained(Nets.of(settings))
    if settings.score_by == "outcomes":
        (known, squares), (_, of_rival) = (_squared_errors(course, model, settings) for model in (policy, rival))
        return _PAIRED_BRIER.contribution(squares.sum() / known.sum(), of_rival.sum() / known.sum(), known.mean())
    if not len(course.truth):
        return np.zeros(SUMS.size)
    truth, own, other = TRUTH.unpack(course.truth), policy.outlook(course, settings), rival.outlook(course, settings)
    doses = [delivered(policy.choices(own)[0], own), delivered(best(other.reward, other.allowed), other)]
    return _PAIRED_REWARD.contribution(*reward(settings, truth.control, truth.risk)[doses])


def _agreement(course: Course, policy: Policy, settings: Settings) -> FloatArray:
    outlook = policy.outlook(course, settings)
    choices, clinic_gy = policy.choices(outlook), float(course.dose_gy[2])
    recommended, dqn, search, td = ACTIONS_GY[delivered(choices, outlook)]
    compared = np.isfinite(clinic_gy)
    judged = compared and course.known[2, OUTCOMES].all()
    controlled, pneumonitis = map(bool, course.values[2, OUTCOMES])
    judgement = verdict(controlled, pneumonitis, recommended - clinic_gy)
    return _AGREEMENT.pack(
        patients=1,
        qualified=choices[0] >= 0,
        apart_gy=abs(dqn - search),
        compared=compared,
        squares=((np.array([recommended, search, td]) - clinic_gy) / _UNIT_GY) ** 2 if compared else 0,
        judged=judged,
        verdicts=[*(judgement == name for name in VERDICTS), controlled and not pneumonitis] if judged else 0,
    )


def _true_values(course: Course, policy: Policy, settings: Settings) -> FloatArray:
    """The `_MEASURES` of each policy, and of each fixed dose, moved into the protocol's range where it must be."""
    if not len(course.truth):
        return np.zeros(_TRUE_VALUES.size)
    outlook, truth = policy.outlook(course, settings), TRUTH.unpack(course.truth)
    rewards = reward(settings, truth.control, truth.risk)
    by_dose = np.array([rewards, truth.risk > settings.risk_limit, truth.control, truth.risk, ACTIONS_GY]).T
    baselines = np.abs(truth.baselines_gy[:, None] - ACTIONS_GY).argmin(axis=1)
    clairvoyant = delivered(best(rewards, outlook.in_range), outlook)
    taken = [*delivered(policy.choices(outlook), outlook), *baselines, clairvoyant]
    doses = np.arange(len(ACTIONS_GY))
    fixed = doses.clip(outlook.in_range.argmax(), doses[outlook.in_range].max(initial=0))
    return _TRUE_VALUES.pack(patients=1, policies=by_dose[taken], fixed=by_dose[fixed])
