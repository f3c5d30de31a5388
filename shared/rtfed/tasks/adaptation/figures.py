"""The paper's figures. All but the learning curve need single patients, so only a simulation or a site shows them."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.report.page import Plot
from rtfed.report.plots import ARM_COLOURS, plot

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHOWN = 34
_VERDICT_COLOURS = {"good": "#009e73", "bad": "#d55e00", "potentially good": "#e69f00"}


def learning_curves(curves: Mapping[str, FloatArray], steps: int) -> Plot:
    def draw(figure: "Figure") -> None:
        axes = figure.subplots()
        for arm, curve in curves.items():
            axes.plot(np.linspace(0, steps, len(curve), endpoint=False), curve, color=ARM_COLOURS.get(arm), label=arm)
        axes.set(xlabel="Steps of the deep Q-network", ylabel="Mean reward of an episode")
        axes.legend()

    return plot(draw, "The reward that each Q-network collects in its own learned environment.", inches=(7.5, 2.6))


def decisions(clinic_gy: FloatArray, model_gy: FloatArray, td_gy: FloatArray, verdicts: list[str]) -> Plot:
    def draw(figure: "Figure") -> None:
        axes, numbers = figure.subplots(), np.arange(1, len(clinic_gy) + 1)
        axes.vlines(numbers, clinic_gy, model_gy, color="0.8", zorder=0)
        axes.plot(numbers, clinic_gy, "s", color="#0072b2", markersize=4, label="clinic")
        axes.plot(numbers, td_gy, "x", color="0.4", markersize=4, label="TD(0)")
        for name, colour in _VERDICT_COLOURS.items():
            judged = np.array(verdicts) == name
            axes.plot(numbers[judged], model_gy[judged], "o", color=colour, label=f"DQN: {name}")
        axes.set(xlabel="Patient", ylabel="Gy per fraction", ylim=(1, 5))
        figure.legend(loc="outside upper center", ncols=5)

    return plot(draw, f"The doses of the first {len(clinic_gy)} held-out patients.")


def boxes(groups: Mapping[str, FloatArray]) -> Plot:
    """Each group has rows for the first dose per fraction, the clinic's last, and the model's."""

    def draw(figure: "Figure") -> None:
        for axes, (name, doses_gy) in zip(
            figure.subplots(1, len(groups), squeeze=False)[0], groups.items(), strict=True
        ):
            axes.boxplot(list(doses_gy), tick_labels=["first two thirds", "clinic", "DQN"], showfliers=False)
            axes.set(title=f"{name} ({doses_gy.shape[1]})", ylabel="Gy per fraction", ylim=(1, 5))

    return plot(draw, "Doses per fraction, by whether the clinic changed the dose in week 4.", inches=(7.5, 2.8))


def histograms(names: list[str], real: FloatArray, generated: Mapping[str, FloatArray]) -> Plot:
    """One column of the arrays for each name."""
    rows = math.ceil(len(names) / 5)

    def draw(figure: "Figure") -> None:
        for column, name in enumerate(names):
            axes = figure.add_subplot(rows, 5, column + 1)
            seen = real[np.isfinite(real[:, column]), column]
            made = np.concatenate([values[:, column] for values in generated.values()])
            edges = np.histogram_bin_edges([*seen, *np.quantile(made, [0.01, 0.99])], 24)
            for label, values in {"held-out patients": seen, **{k: v[:, column] for k, v in generated.items()}}.items():
                shares = np.histogram(values, edges)[0] / max(len(values), 1)
                axes.stairs(shares, edges, fill=values is seen, alpha=0.4 if values is seen else 1, label=label)
            axes.set(title=name, yticks=[])
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)

    caption = "Week 4 of held-out and of generated courses. Markers are on the arcsinh scale, gEUDs in Gy."
    return plot(draw, caption, inches=(9, 0.5 + 1.6 * rows))
