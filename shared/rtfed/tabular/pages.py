"""The parts of a report that outcome and survival share."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtr

from rtfed.arrays import FloatArray
from rtfed.federation.task import Results
from rtfed.learners.encoding import Input, round_step
from rtfed.report.files import Cell
from rtfed.report.page import Block, Heading, Notice, Plot, Table, Text
from rtfed.report.plots import ARM_COLOURS, plot
from rtfed.schema.scores import Metric, Scores
from rtfed.scores.kaplan_meier import Z95
from rtfed.tabular.endpoints import Model, suffix
from rtfed.tabular.settings import Endpoint, EndpointSettings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_DRAWN = 40


@dataclass(frozen=True)
class Ratio:
    label: str
    against: str
    value: float
    """NaN if the patients cannot tell it."""
    low: float
    high: float
    p: float
    """With `low` and `high`, NaN if the value is shrunk."""


def shown_arms(results: Results[Any, Any, Any]) -> list[str]:
    """Those whose findings are given. The first is the study's own."""
    return [arm for arm in ("private", "federated") if arm in results.models] or [next(iter(results.models))]


def ratios_of(inputs: Sequence[Input], estimates: FloatArray) -> list[Ratio]:
    ratios = []
    for one, (estimate, error) in zip(inputs, estimates, strict=False):
        step = 1.0 if one.level else round_step(one.half_range)
        against = f"against {one.reference}" if one.level else f"per {step:g} {one.unit}".strip()
        logs = (estimate + Z95 * np.array([0, -error, error])) * step / one.half_range
        value, low, high = map(float, np.exp(np.minimum(logs, 700)))
        ratios.append(Ratio(one.label, against, value, low, high, float(2 * ndtr(-abs(estimate / error)))))
    return ratios


def p_text(p: float) -> Cell:
    return None if math.isnan(p) else "< 0.001" if p < 0.001 else f"{p:.3f}"


def ratio_blocks(kind: str, endpoint: Endpoint, estimates: FloatArray, arm: str, *, noisy: bool) -> list[Block]:
    """`kind` is "Odds" or "Hazard"."""
    ratios = ratios_of(endpoint.inputs, estimates)
    if not any(math.isfinite(one.value) for one in ratios):
        return [Text(f"The {arm} model gives no {kind.lower()} ratios.")]

    def remark(one: Ratio) -> str:
        return "cannot be estimated" if math.isnan(one.value) else "shrunk" if math.isnan(one.p) else ""

    rows = [[one.label, one.against, one.value, one.low, one.high, p_text(one.p), remark(one)] for one in ratios]
    remarks = set(map(remark, ratios))
    how = (
        "The intervals include the noise. Patients with unusual predictors weigh less, by a rule that ignores their"
        " outcome; if the model is of the wrong form, the ratios can differ from an unweighted fit's."
        if noisy
        else "They are maximum-likelihood estimates with Wald intervals; the model that predicts has a penalty besides."
    )
    blocks: list[Block] = [
        Text(f"{kind} ratios for {endpoint.event} in the {arm} model, each adjusted for the others. {how}"),
        Table(
            f"{endpoint.name}-ratios-{arm}", ["Predictor", "", f"{kind} ratio", "95% from", "to", "p", "Note"], rows, 3
        ),
    ]
    if "shrunk" in remarks:
        blocks.append(
            Notice(
                "A ratio marked shrunk is biased towards 1, and has no interval: there are too few patients to stand"
                " out of the noise. It shows how the model predicts, and must not be quoted as an effect. More"
                " patients, fewer predictors or a larger epsilon would give intervals."
            )
        )
    if "cannot be estimated" in remarks:
        blocks.append(
            Text(
                "A ratio cannot be estimated if its predictor is the same for everyone, repeats other predictors, or"
                " has a level (the reference, too) with no patients or with only one outcome."
            )
        )
    drawn = [one for one in ratios if math.isfinite(one.p)]
    return [*blocks, _forest(drawn, kind, arm)] if 0 < len(drawn) <= _MOST_DRAWN else blocks


def figure_text(scores: Scores, name: str, ending: str, decimals: int, *, interval: bool) -> Cell:
    """A score, with the interval that its `_se` gives."""
    if name + ending not in scores:
        return None
    value, error = scores[name + ending].value, scores.get(f"{name}_se{ending}")
    if not (interval and error):
        return f"{value:.{decimals}f}"
    low, high = (min(max(value + side * Z95 * error.value, 0), 1) for side in (-1, 1))
    return f"{value:.{decimals}f} ({low:.{decimals}f} to {high:.{decimals}f})"


def score_blocks(
    results: Results[Any, Any, Model], settings: EndpointSettings, figures: Mapping[str, tuple[str, int]]
) -> list[Block]:
    """`figures` gives each score's label and decimals, the metric first. Averaged scores have no interval here."""
    single = not results.held_out
    rows: list[list[Cell]] = []
    for index, endpoint in enumerate(settings.endpoints):
        for name, (label, decimals) in figures.items():
            ending = suffix(settings, index)
            cells = [figure_text(one, name, ending, decimals, interval=single) for one in results.scores.values()]
            rows += [[endpoint.name, endpoint.event, label, *cells]] * any(cells)
    if not rows:
        return [Heading("On held-out patients"), Text("Too few patients were held out for any score.")]
    coarse = " With noise the risks are summed in a few groups, and what that hides of the ranking is estimated."
    note = "In brackets are 95% intervals, for the chance in the held-out patients and in any noise." * single
    note += coarse * any(score.noise_sd > 0 for one in results.scores.values() for score in one.values())
    blocks: list[Block] = [Heading("On held-out patients"), *[Text(note)] * bool(note)]
    blocks.append(Table("models", ["Model", "Endpoint", "Score", *results.scores], rows))
    metric, (label, decimals) = next(iter(figures.items()))
    arm = shown_arms(results)[0]
    scores, centres = results.scores[arm], results.models[arm].model.centre_names
    endings = [suffix(settings, index) for index in range(len(settings.endpoints))]
    by_centre = [
        [site, *(figure_text(scores, metric, f" at {site}{ending}", decimals, interval=True) for ending in endings)]
        for site in centres
    ]
    if any(any(row[1:]) for row in by_centre):
        headers = ["Centre", *(f"{label}, {endpoint.name}" for endpoint in settings.endpoints)]
        blocks.append(Table("scores-by-centre", headers, by_centre))
    return blocks


def left_out_blocks(model: Model, settings: EndpointSettings, metric: Metric) -> list[Block]:
    if not model.left_out_scores.size:
        return []

    def rows() -> Iterator[list[Cell]]:
        for endpoint, scores in zip(settings.endpoints, model.left_out_scores, strict=True):
            for site, (value, error) in zip(model.centre_names, scores, strict=False):
                yield [
                    endpoint.name,
                    site,
                    *map(float, np.clip([value, value - Z95 * error, value + Z95 * error], 0, 1)),
                ]

    done, sites = model.left_out_scores.shape[1], len(model.centre_names)
    some = f" leave_one_site_out allows for only {done} of the {sites} sites." * (done < sites)
    return [
        Heading("Leaving one site out"),
        Text(f"Each site's patients, all of them, score a model that was fitted at the other sites.{some}"),
        Table("left-out-sites", ["Model", "Site", metric.label, "95% from", "to"], list(rows()), metric.decimals),
    ]


def fitted_on(settings: EndpointSettings) -> str:
    return "all patients" if settings.final_fit else "the training patients"


def _forest(ratios: Sequence[Ratio], kind: str, arm: str) -> Plot:
    def draw(figure: "Figure") -> None:
        axes, rows = figure.subplots(), range(len(ratios))
        axes.hlines(rows, [one.low for one in ratios], [one.high for one in ratios], color=ARM_COLOURS[arm])
        axes.plot([one.value for one in ratios], rows, "s", color=ARM_COLOURS[arm])
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_yticks(rows, [f"{one.label}, {one.against}" for one in ratios])
        axes.set(xscale="log", xlabel=f"{kind} ratio", ylim=(len(ratios) - 0.5, -0.5))
        ends = np.clip(
            [0.9 * min(0.5, *(one.low for one in ratios)), 1.1 * max(2, *(one.high for one in ratios))], 0.01, 100
        )
        ticks = [tick for tick in (0.01, 0.1, 0.2, 0.5, 1, 2, 5, 10, 100) if ends[0] <= tick <= ends[1]]
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.set_xlim(*ends)
        axes.minorticks_off()

    return plot(draw, f"{kind} ratios with 95% intervals, {arm}.", inches=(7.5, 0.9 + 0.26 * len(ratios)))
