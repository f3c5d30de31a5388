"""What adaptation adds to a study's report: the true value of each policy, and the paper's comparisons."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.stats import wilcoxon

from rtfed.arrays import FloatArray
from rtfed.federation.local import LocalFederation
from rtfed.federation.task import Results
from rtfed.report.files import Cell
from rtfed.report.page import Block, Heading, Notice, Table, Text
from rtfed.schema.scores import Scores
from rtfed.tasks.adaptation import figures, gan, scoring
from rtfed.tasks.adaptation.advice import NO_ADVICE
from rtfed.tasks.adaptation.courses import ACTIONS_GY, Course, stacked
from rtfed.tasks.adaptation.model import Model, fit, with_reward
from rtfed.tasks.adaptation.nets import OUTCOMES, Nets
from rtfed.tasks.adaptation.population import courses_from
from rtfed.tasks.adaptation.scaling import scaled, three_levels
from rtfed.tasks.adaptation.settings import GEUDS, Settings

_BASELINES = {
    "protocol": "The protocol: the highest dose within the population's LKB limit",
    "clinic": "The clinics, who mostly follow it",
    "fixed": "The best fixed dose, kept within the total-dose range",
    "informed": "The best policy that sees the same measurements",
    "clairvoyant": "The best dose, knowing each patient's hidden traits",
}
_AGREEMENT = {
    "brier/control": "Brier score of local control",
    "brier/risk": "Brier score of pneumonitis",
    "no_dose_share": "Share of patients for whom no dose qualifies",
    "dqn_to_search_gy": "Mean distance from the DQN's dose to the search's (Gy)",
    "rmse_gy/recommended": "RMSE against the clinic: DQN (Gy)",
    "rmse_gy/search": "RMSE against the clinic: search (Gy)",
    "rmse_gy/td": "RMSE against the clinic: TD(0) (Gy)",
}
_ABLATION_SHARE = 0.3
_GENERATED = 4000


def report(results: Results[Settings, Course, Model]) -> list[Block]:
    arm = next((arm for arm in ("federated", "private") if arm in results.models), next(iter(results.models)))
    model, settings = results.models[arm].model, results.models[arm].settings
    simulated = scoring.TRUE_REWARD.name in results.scores.get(arm, {})
    rows = [[label, *(_value(s, name) for s in results.scores.values())] for name, label in _AGREEMENT.items()]
    blocks: list[Block] = [
        Notice("The patients and their outcomes are simulated. " * simulated + NO_ADVICE),
        *(_true_values(results.scores) if simulated else []),
        Heading("Against the outcomes and the clinic"),
        Text("Agreeing with the clinic does not show benefit, and neither does differing from it."),
        Table("agreement", ["", *results.scores], rows, decimals=3),
        *_verdicts(results.scores),
        Heading("What was learnt"),
        Text(f"The {arm} model's state holds: {', '.join([*_kept(model, settings).values(), *GEUDS])}."),
        figures.learning_curves({k: v.model.learning_curve for k, v in results.models.items()}, settings.dqn_steps),
    ]
    if results.held_out:
        held_out = stacked(results.held_out)
        blocks += [*_transitions(model, settings, held_out), *_decisions(arm, model, settings, held_out)]
        blocks += _generated(model, settings, results.held_out, simulated=simulated)
    return blocks


def _value(scores: Scores, name: str, unit: float = 1.0) -> float | None:
    return unit * scores[name].value if name in scores else None


def _kept(model: Model, settings: Settings) -> dict[int, str]:
    """The names of the state's markers, by slot."""
    return {slot: settings.columns[i] for slot, i in enumerate(model.chosen.tolist()) if i < len(settings.columns)}


def _true_values(scores: Mapping[str, Scores]) -> list[Block]:
    def row(label: str, own: Scores, policy: str) -> list[Cell]:
        percents = (_value(own, f"{name}/{policy}", 100) for name in ("over_limit", "control", "risk"))
        reward, gap = own[f"reward/{policy}"].value, 100 * scoring.gap_closed(own, policy)
        return [label, f"{reward:.3f}", gap, *percents, own[f"dose_gy/{policy}"].value]

    rows = [row(f"DQN, {arm}", own, "recommended") for arm, own in scores.items()]
    for arm in (arm for arm in ("federated", "private") if arm in scores):
        rows += [row(f"Search, {arm}", scores[arm], "search"), row(f"TD(0), {arm}", scores[arm], "td")]
    rows += [row(label, next(iter(scores.values())), policy) for policy, label in _BASELINES.items()]
    headers = ["Policy", "True reward", "Gap closed (%)", "True risk past the limit (%)", "Control (%)"]
    return [
        Heading("The true value of each policy"),
        Text(
            "By the simulator's truth, which no model has seen. The gap runs from the best fixed dose to the best"
            " policy that sees the same measurements. Where no dose qualifies, the lowest in the protocol's range is"
            " scored."
        ),
        Table("policies", [*headers, "Pneumonitis (%)", "Mean dose (Gy)"], rows, decimals=1),
    ]


def _verdicts(scores: Mapping[str, Scores]) -> list[Block]:
    rows: list[list[Cell]] = [
        [f"DQN, {arm}", *(_value(own, f"verdict/{name}", 100) for name in scoring.VERDICTS)]
        for arm, own in scores.items()
    ]
    if (good := _value(next(iter(scores.values()), {}), "verdict/clinic good", 100)) is not None:
        rows.append(["Clinic", good, 100 - good, 0.0])
    return [
        Text(
            "The paper's judgement in hindsight. The clinic did well if there was control without pneumonitis. The"
            " model did well if it gave less after pneumonitis, more after a failure without it, and else the same"
            " to within 0.2 Gy; less for a patient who did well is potentially good."
        ),
        Table("verdicts", ["", *(f"{name.capitalize()} (%)" for name in scoring.VERDICTS)], rows, decimals=1),
    ]


def _transitions(model: Model, settings: Settings, held_out: Course) -> list[Block]:
    nets, recipe = Nets.of(settings), model.scaling(settings).recipe
    errors, known = nets.errors(model.weights, held_out, recipe)
    targets = scaled(held_out, recipe)[0][..., nets.inputs :]
    rows: list[list[Cell]] = []
    for net, name in (*_kept(model, settings).items(), *zip((-4, -3), GEUDS, strict=True)):
        error, target = (values[..., net][known[..., net] > 0] for values in (errors, targets))
        if len(target) > 1 and target.std() > 0.02:
            levels = [three_levels((values - target.mean()) / target.std()) for values in (target, target + error)]
            explained = 1 - np.mean(error**2) / target.var()
            rows.append([name, len(target), float(np.mean(levels[0] == levels[1])), float(explained)])
    return [
        Text(
            "How well the transition nets foresee a marker's step to the next visit, and a gEUD's growth beyond what"
            " physics says. Guessing gets a third of the levels right. What physics alone predicts has no row."
        ),
        Table("transitions", ["Variable", "Steps", "Right of three levels", "Variance explained"], rows),
    ]


def _decisions(arm: str, model: Model, settings: Settings, held_out: Course) -> list[Block]:
    usable = np.isfinite(held_out.dose_gy[:, 2]) & held_out.known[:, 2, OUTCOMES].all(axis=1)
    if not usable.any():
        return []

    def doses_gy(model: Model, settings: Settings) -> FloatArray:
        outlook = model.environment(settings).outlook(held_out)
        return np.asarray(ACTIONS_GY[scoring.delivered(model.choices(outlook), outlook)][:, usable])

    other = settings.model_copy(update={"reward": "control" if settings.reward == "cure" else "cure"})
    (model_gy, *_, td_gy), other_gy = doses_gy(model, settings), doses_gy(with_reward(model, other), other)[0]
    _, first_gy, clinic_gy = held_out.dose_gy[usable].T
    outcomes = held_out.values[usable, 2, OUTCOMES].astype(bool).tolist()
    verdicts = [scoring.verdict(a, b, more) for (a, b), more in zip(outcomes, model_gy - clinic_gy, strict=True)]
    changed = np.abs(clinic_gy - first_gy) > 0.051
    groups = {name: own for name, own in (("Not adapted", ~changed), ("Adapted", changed)) if own.any()}
    rows: list[list[Cell]] = []
    for reward, own_gy in ((settings.reward, model_gy), (other.reward, other_gy)):
        for name, group in groups.items():
            more_gy = (own_gy - clinic_gy)[group].round(6)
            p = f"{wilcoxon(more_gy).pvalue:.2g}" if more_gy.any() else "1"
            rows.append([reward, name, len(more_gy), float(np.median(more_gy)), float(np.mean(more_gy**2) ** 0.5), p])
    shown = slice(figures.SHOWN)
    return [
        Heading(f"The {arm} model's doses beside the clinic's"),
        figures.decisions(clinic_gy[shown], model_gy[shown], td_gy[shown], verdicts[shown]),
        figures.boxes({name: np.array([first_gy, clinic_gy, model_gy])[:, own] for name, own in groups.items()}),
        Table("wilcoxon", ["Reward", "Group", "Patients", "Median above clinic (Gy)", "RMSE (Gy)", "Wilcoxon p"], rows),
    ]


def _generated(model: Model, settings: Settings, patients: Sequence[Course], *, simulated: bool) -> list[Block]:
    text = "The agents start from generated courses, never from a patient's. "
    tables: list[Block] = []
    if simulated:
        split = int(_ABLATION_SHARE * len(patients))
        training = [replace(course, truth=np.zeros(0)) for course in patients[:split]]
        rows: list[list[Cell]] = []
        for used in (False, True):
            own = settings.model_copy(update={"gan": used})
            federation = LocalFederation.of(training, patients[split:])
            model = fit(federation, own)
            scores = scoring.score_briefly(model, federation, own)
            rows.append([f"With{'out' * (not used)} the GAN", scores[scoring.TRUE_REWARD.name].value])
        tables.append(Table("gan", ["", "True reward"], rows, decimals=3))
        text += f"To see what the GAN adds, {split} held-out patients trained two more models, without noise,"
        text += " and the others scored them."
    elif not settings.gan:
        text += "This study did without the GAN; gan = true under [settings] adds it."
    kept, rng = _kept(model, settings), np.random.default_rng(0)

    def week_4(course: Course, columns: Sequence[int]) -> FloatArray:
        return np.hstack([course.markers[:, 2, list(columns)], course.geud_gy[:, 2]])

    def made(generator: FloatArray) -> FloatArray:
        profiles = gan.generate(generator, model.normal, _GENERATED, rng)
        return week_4(courses_from(profiles, model.scaling(settings)), list(kept))

    sources = {"normal distribution": made(np.zeros(0))} | (
        {"GAN": made(model.generator)} if len(model.generator) else {}
    )
    real = week_4(stacked(patients), model.chosen[list(kept)].tolist())
    plot = figures.histograms([*kept.values(), *GEUDS], real, sources)
    return [Heading("Generated patients, with and without the GAN"), Text(text), *tables, plot]
