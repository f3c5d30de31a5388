"""What adaptation adds to a study's report: the true value of each policy, and the paper's comparisons."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.stats import wilcoxon

from rtfed.arrays import FloatArray
from rtfed.federation.local import LocalFederation
from rtfed.federation.task import Results
from rtfed.report.cells import NOTE
from rtfed.report.charts import ARM_COLOURS, Chart
from rtfed.report.files import Cell
from rtfed.report.page import Block, Heading, Notice, Plot, Table, Text
from rtfed.schema.scores import Scores, value_of
from rtfed.tasks.adaptation.methods import gan, scoring
from rtfed.tasks.adaptation.methods.courses import ACTIONS_GY, Course, stacked
from rtfed.tasks.adaptation.methods.nets import GROWTHS, OUTCOMES, Nets
from rtfed.tasks.adaptation.methods.population import courses_from
from rtfed.tasks.adaptation.methods.scaling import three_levels
from rtfed.tasks.adaptation.model import Model, fit, score_briefly, with_agents
from rtfed.tasks.adaptation.predict import NO_ADVICE
from rtfed.tasks.adaptation.settings import GEUDS, Settings

_BASELINES = {
    "protocol": "The protocol: the highest dose within the population's LKB limit",
    "clinic": "The clinics, who mostly follow it",
    "fixed": "The best fixed dose, kept within the total-dose range",
    "informed": "The best policy that sees the same measurements",
    "clairvoyant": "The best dose, knowing each patient's hidden traits",
}
_LABELS = {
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
_PATIENTS_SHOWN = 34
_VERDICT_COLOURS = {"good": "#009e73", "bad": "#d55e00", "potentially good": "#e69f00"}


def report(results: Results[Settings, Course, Model]) -> list[Block]:
    arm, model, settings = results.shown(exact=True)
    simulated = scoring.TRUE_REWARD.name in results.scores.get(arm, {})
    rows = [[label, *results.values(name)] for name, label in _LABELS.items()]
    markers = [settings.columns[column] for column in model.columns(settings).values()]
    curves = {name: fitted.model.learning_curve for name, fitted in results.models.items()}
    blocks: list[Block] = [
        Notice(f"The patients and their outcomes are simulated. {NO_ADVICE}" if simulated else NO_ADVICE),
        *(_true_values(results.scores) if simulated else []),
        Heading("Against the outcomes and the clinic"),
        Text("Agreeing with the clinic does not show benefit, and neither does differing from it."),
        Table("agreement", ["", *results.scores], rows, decimals=3),
        *_verdicts(results.scores),
        *([Text(NOTE)] if arm == "federated" and not results.held_out else []),
        Heading("What was learnt"),
        Text(f"The {arm} model's state holds: {', '.join([*markers, *GEUDS])}."),
        _plot_learning_curves(curves, settings.dqn_steps),
    ]
    if results.held_out:
        held_out = stacked(results.held_out)
        blocks += [*_transitions(model, settings, held_out), *_decisions(arm, model, settings, held_out)]
        blocks += _generated(model, settings, results.held_out, simulated=simulated)
    return blocks


def _true_values(scores: Mapping[str, Scores]) -> list[Block]:
    def row(label: str, scores: Scores, policy: str) -> list[Cell]:
        percents = (value_of(scores, f"{name}/{policy}", 100) for name in ("over_limit", "control", "risk"))
        reward, gap = scores[f"reward/{policy}"].value, 100 * scoring.gap_closed(scores, policy)
        return [label, f"{reward:.3f}", gap, *percents, scores[f"dose_gy/{policy}"].value]

    rows = [row(f"DQN, {arm}", scores[arm], "recommended") for arm in scores]
    for arm in ("federated", "private"):
        if arm in scores:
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
        [f"DQN, {arm}", *(value_of(scores[arm], f"verdict/{name}", 100) for name in scoring.VERDICTS)] for arm in scores
    ]
    if (good := value_of(next(iter(scores.values()), {}), "verdict/clinic good", 100)) is not None:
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
    nets, recipe = Nets.of(settings), model.scaling(len(settings.columns)).recipe
    errors, known = nets.errors(model.weights, held_out, recipe)
    targets = nets.data(held_out, recipe)[1]
    names = {slot: settings.columns[column] for slot, column in model.columns(settings).items()}
    rows: list[list[Cell]] = []
    for net, name in (*names.items(), *enumerate(GEUDS, GROWTHS.start)):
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
        outlook = model.outlook(held_out, settings)
        return np.asarray(ACTIONS_GY[scoring.delivered(model.choices(outlook), outlook)][:, usable])

    other = settings.model_copy(update={"reward": "control" if settings.reward == "cure" else "cure"})
    model_gy, *_, td_gy = doses_gy(model, settings)
    other_gy, *_ = doses_gy(with_agents(model, other, np.random.default_rng(0)), other)
    _, first_gy, clinic_gy = held_out.dose_gy[usable].T
    controlled, pneumonitis = held_out.values[usable, 2, OUTCOMES].astype(bool).T
    verdicts = list(map(scoring.verdict, controlled, pneumonitis, model_gy - clinic_gy))
    changed = np.abs(clinic_gy - first_gy) > 0.051
    groups = {name: group for name, group in (("Not adapted", ~changed), ("Adapted", changed)) if group.any()}
    rows: list[list[Cell]] = []
    for reward, advised_gy in ((settings.reward, model_gy), (other.reward, other_gy)):
        for name, group in groups.items():
            more_gy = (advised_gy - clinic_gy)[group].round(6)
            p = f"{wilcoxon(more_gy).pvalue:.2g}" if more_gy.any() else "1"
            rows.append([reward, name, len(more_gy), float(np.median(more_gy)), float(np.mean(more_gy**2) ** 0.5), p])
    shown = slice(_PATIENTS_SHOWN)
    return [
        Heading(f"The {arm} model's doses beside the clinic's"),
        _plot_decisions(clinic_gy[shown], model_gy[shown], td_gy[shown], verdicts[shown]),
        _plot_boxes({name: np.array([first_gy, clinic_gy, model_gy])[:, group] for name, group in groups.items()}),
        Table("wilcoxon", ["Reward", "Group", "Patients", "Median above clinic (Gy)", "RMSE (Gy)", "Wilcoxon p"], rows),
    ]


def _generated(model: Model, settings: Settings, patients: Sequence[Course], *, simulated: bool) -> list[Block]:
    text = "The agents start from generated courses, never from a patient's. "
    tables: list[Block] = []
    if simulated:
        split = int(_ABLATION_SHARE * len(patients))
        training = [replace(course, truth=np.zeros(0)) for course in patients[:split]]
        rows: list[list[Cell]] = []
        for label, used in (("Without the GAN", False), ("With the GAN", True)):
            varied = settings.model_copy(update={"gan": used})
            federation = LocalFederation.of(training, patients[split:])
            model = fit(federation, varied)  # The last one has a GAN, which the histograms show.
            rows.append([label, score_briefly(model, federation, varied)[scoring.TRUE_REWARD.name].value])
        tables.append(Table("gan", ["", "True reward"], rows, decimals=3))
        text += f"To see what the GAN adds, {split} held-out patients trained two more models, without noise,"
        text += " and the others scored them."
    elif not settings.gan:
        text += "This study did without the GAN; gan = true under [settings] adds it."
    columns, rng = model.columns(settings), np.random.default_rng(0)

    def week_4(course: Course, markers: Iterable[int]) -> FloatArray:
        return np.hstack([course.markers[:, 2, list(markers)], course.geud_gy[:, 2]])

    def drawn(generator: FloatArray) -> FloatArray:
        profiles = gan.generate(generator, model.normal, _GENERATED, rng)
        return week_4(courses_from(profiles, model.scaling(len(settings.columns))), columns.keys())

    sources = {"normal distribution": drawn(np.zeros(0))}
    if len(model.generator):
        sources["GAN"] = drawn(model.generator)
    names = [*(settings.columns[column] for column in columns.values()), *GEUDS]
    histograms = _plot_histograms(names, week_4(stacked(patients), columns.values()), sources)
    return [Heading("Generated patients, with and without the GAN"), Text(text), *tables, histograms]


def _plot_learning_curves(curves: Mapping[str, FloatArray], steps: int) -> Plot:
    with Chart("The reward that each Q-network collects in its own learned environment.", inches=(7.5, 2.6)) as chart:
        axes = chart.axes
        for arm, curve in curves.items():
            axes.plot(np.linspace(0, steps, len(curve), endpoint=False), curve, color=ARM_COLOURS.get(arm), label=arm)
        axes.set(xlabel="Steps of the deep Q-network", ylabel="Mean reward of an episode")
        axes.legend()
    return chart.plot


def _plot_decisions(clinic_gy: FloatArray, model_gy: FloatArray, td_gy: FloatArray, verdicts: list[str]) -> Plot:
    with Chart(f"The doses of the first {len(clinic_gy)} held-out patients.") as chart:
        axes, numbers = chart.axes, np.arange(1, len(clinic_gy) + 1)
        axes.vlines(numbers, clinic_gy, model_gy, color="0.8", zorder=0)
        axes.plot(numbers, clinic_gy, "s", color="#0072b2", markersize=4, label="clinic")
        axes.plot(numbers, td_gy, "x", color="0.4", markersize=4, label="TD(0)")
        for name, colour in _VERDICT_COLOURS.items():
            judged = np.array(verdicts) == name
            axes.plot(numbers[judged], model_gy[judged], "o", color=colour, label=f"DQN: {name}")
        axes.set(xlabel="Patient", ylabel="Gy per fraction", ylim=(1, 5))
        chart.figure.legend(loc="outside upper center", ncols=5)
    return chart.plot


def _plot_boxes(groups: Mapping[str, FloatArray]) -> Plot:
    """Each group has rows for the first dose per fraction, the clinic's last, and the model's."""
    with Chart("Doses per fraction, by whether the clinic changed the dose in week 4.", inches=(7.5, 2.8)) as chart:
        for axes, (name, doses_gy) in zip(chart.panels(len(groups)), groups.items(), strict=True):
            axes.boxplot(list(doses_gy), tick_labels=["first two thirds", "clinic", "DQN"], showfliers=False)
            axes.set(title=f"{name} ({doses_gy.shape[1]})", ylabel="Gy per fraction", ylim=(1, 5))
    return chart.plot


def _plot_histograms(names: list[str], real: FloatArray, generated: Mapping[str, FloatArray]) -> Plot:
    """One column of the arrays for each name."""
    caption = "Week 4 of held-out and of generated courses. Markers are on the arcsinh scale, gEUDs in Gy."
    with Chart(caption, inches=(9, 0.5 + 1.6 * math.ceil(len(names) / 5))) as chart:
        for column, (axes, name) in enumerate(zip(chart.panels(len(names)), names, strict=True)):
            seen = real[np.isfinite(real[:, column]), column]
            made = {label: values[:, column] for label, values in generated.items()}
            edges = np.histogram_bin_edges([*seen, *np.quantile(list(made.values()), [0.01, 0.99])], 24)
            for label, values in {"held-out patients": seen, **made}.items():
                shares = np.histogram(values, edges)[0] / max(len(values), 1)
                axes.stairs(shares, edges, fill=values is seen, alpha=0.4 if values is seen else 1, label=label)
            axes.set(title=name, yticks=[])
        chart.figure.legend(*chart.figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return chart.plot
