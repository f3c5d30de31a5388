"""SHAP plots: for one plan, and over many."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.report.page import Block, Plot, Table, Text
from rtfed.report.plots import plot
from rtfed.tasks.plan_review.features import Features, names
from rtfed.tasks.plan_review.methods.shapley import Explanation
from rtfed.tasks.plan_review.model import Model, explain
from rtfed.tasks.plan_review.settings import Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PLANS = 60
"""In a plot over many plans."""
_MOST_SHOWN = 12
_UP, _DOWN, _COLOURS = "#d55e00", "#0072b2", "coolwarm"
_AXIS = "SHAP value (points of probability)"


def one_plan(explanation: Explanation, features: Features, settings: Settings, caption: str) -> Plot:
    """A waterfall from the typical plan's probability to this one's."""
    order = np.argsort(-np.abs(explanation.values), kind="stable")
    shown, rest = order[: _MOST_SHOWN - 4], order[_MOST_SHOWN - 4 :]
    values = ["missing" if np.isnan(value) else f"{value:z.1f}" for value in features.values]
    labels, steps = [f"{names(settings)[index]}: {values[index]}" for index in shown], 100 * explanation.values[shown]
    if len(rest):
        labels, steps = [*labels, "All others"], np.append(steps, 100 * explanation.values[rest].sum())
    ends = 100 * explanation.base + steps.cumsum()

    def draw(figure: "Figure") -> None:
        axes = figure.subplots()
        bars = axes.barh(labels, steps, left=ends - steps, color=np.where(steps > 0, _UP, _DOWN))
        axes.bar_label(bars, [f"{step:+z.1f}" for step in steps], padding=3)
        axes.axvline(100 * explanation.base, color="grey", linestyle=":", label=f"typical plan: {explanation.base:.0%}")
        axes.axvline(ends[-1], color="black", linewidth=0.8, label=f"this plan: {ends[-1]:.0f}%")
        axes.set(xlabel="Probability of a trade-off (%)", ylim=(len(labels) - 0.5, -0.5))
        axes.set_xlim(min(0, ends.min()) - 10, max(100, ends.max()) + 10)
        figure.legend(loc="outside upper right", ncols=2)

    return plot(draw, caption, inches=(7.5, 1.1 + 0.25 * len(labels)))


def many_plans(model: Model, settings: Settings, plans: Sequence[Features], whose: str) -> list[Block]:
    """Importance, dependence and interactions over the `plans`. `whose` follows their number in a sentence."""
    if len(plans) > MOST_PLANS:
        plans = [plans[index] for index in np.linspace(0, len(plans) - 1, MOST_PLANS).astype(int)]
    explanations = [explain(model, settings, features) for features in plans]
    values = 100 * np.array([explanation.values for explanation in explanations])
    strengths = 100 * np.abs([explanation.interactions for explanation in explanations]).mean(axis=0)
    np.fill_diagonal(strengths, 0)
    importance, labels = np.abs(values).mean(axis=0), names(settings)
    order = np.argsort(-importance, kind="stable")
    shown, raw = order[:_MOST_SHOWN], np.array([features.values for features in plans])
    inputs = np.array([features.inputs for features in plans])
    ranks = np.ma.masked_where(np.isnan(raw), inputs.argsort(axis=0).argsort(axis=0) / max(len(plans) - 1, 1))

    def swarm(figure: "Figure") -> None:
        axes = figure.subplots()
        rows = np.arange(len(shown)) + np.random.default_rng(0).uniform(-0.25, 0.25, (len(plans), 1))
        dots = axes.scatter(values[:, shown], rows, c=ranks[:, shown].ravel(), s=14, cmap=_COLOURS, vmin=0, vmax=1)
        axes.axvline(0, color="grey", linewidth=0.8)
        axes.set_yticks(range(len(shown)), [labels[index] for index in shown])
        axes.set(xlabel=_AXIS, ylim=(len(shown) - 0.5, -0.5))
        figure.colorbar(dots, label="The feature's value", aspect=30).set_ticks([0, 1], labels=["low", "high"])

    def dependence(figure: "Figure") -> None:
        for place, index in enumerate(order[:4], 1):
            axes, partner = figure.add_subplot(2, 2, place), _partner(strengths, index)
            dots = axes.scatter(raw[:, index], values[:, index], c=ranks[:, partner], s=14, cmap=_COLOURS)
            dots.set_clim(0, 1)
            axes.set(xlabel=labels[index], ylabel="SHAP value")
            axes.set_title(f"Red: high {labels[partner]}", fontsize="small")

    def pairs(figure: "Figure") -> None:
        axes = figure.subplots()
        cells = axes.pcolormesh(strengths[np.ix_(shown, shown)], cmap="Purples", vmin=0)
        middles, numbers = np.arange(len(shown)) + 0.5, [str(place + 1) for place in range(len(shown))]
        axes.set_yticks(middles, [f"{labels[index]}   {number}" for index, number in zip(shown, numbers, strict=True)])
        axes.set_xticks(middles, numbers)
        axes.invert_yaxis()
        figure.colorbar(cells, label="Mean size (points of probability)", aspect=30)

    inches = 7.5, 1.2 + 0.27 * len(shown)
    table = [[labels[index], importance[index], labels[_partner(strengths, index)]] for index in order]
    return [
        Text(
            "A SHAP value is how far one feature moves a plan's probability from that of a typical plan. These are of"
            f" {len(plans)} {whose}. They describe the model, and do not show what causes a trade-off."
        ),
        plot(swarm, "Each dot is a plan. The features that matter most come first.", inches=inches),
        Table("shap", ["Feature", "Mean size of its SHAP value", "Interacts most with"], table, 1),
        plot(dependence, "The four main features, each coloured by the one it interacts with most.", inches=(7.5, 5)),
        plot(pairs, "SHAP interactions: what two features do together beyond what each does alone.", inches=inches),
    ]


def _partner(strengths: FloatArray, index: int) -> int:
    return int(np.where(np.arange(len(strengths)) == index, -1, strengths[index]).argmax())
