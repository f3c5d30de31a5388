"""An LKB model in a report: its three parameters, and its dose-response curve."""

import math
from collections.abc import Mapping

import numpy as np

from rtfed.arrays import FloatArray
from rtfed.dosimetry.metrics import metric_named
from rtfed.learners import lkb, lkb_profile
from rtfed.report import cells
from rtfed.report.charts import ARM_COLOURS, Chart
from rtfed.report.files import Cell
from rtfed.report.page import Block, Notice, Table, Text
from rtfed.schema.layout import Parts
from rtfed.schema.scores import Z95
from rtfed.tabular.models import Model
from rtfed.tasks.outcome.model import Classifier, LkbModel

_DEVIATIONS = 2.0
"""Of gEUD, either side of its mean: the range that is shaded."""
_POINTS, _EVERY = 101, 10
_FORMULA = (
    "The risk is Φ((D - TD50) / (m x TD50)), where Φ is the standard normal distribution function and D is {dose}."
)
_EXACT = "The parameters are maximum-likelihood estimates, with profile-likelihood intervals."
_NOISY = "The intervals include the noise."
_POORLY = (
    "n is poorly identified: these DVHs differ too little in shape, or the patients are too few. TD50 moves with n,"
    " so quote the three together. For narrower intervals, fix n from the literature."
)
_HELD = (
    "n is poorly identified: it cannot be told from the noise, and its value here is only a rough guess. TD50 and m are"
    " those for gEUD with this n, and their intervals do not allow for any other. Quote no n from this study; better,"
    " fix it from the literature."
)
_NO_CURVE = (
    "The {arm} model gives no TD50 and m: {why}, or the risk does not rise with the dose from below 50%. It still"
    " predicts, with a cautious slope, but that must not be quoted as a dose response."
)


def lkb_blocks(method: Classifier, models: Mapping[str, Model], index: int) -> list[Block]:
    """Of each arm's model, with the curve of the first. Nothing unless the `method` is an LKB model."""
    if not isinstance(method, LkbModel):
        return []
    blocks: list[Block] = [Text(_FORMULA.format(dose=_dose_in_words(method)))]
    for number, (arm, model) in enumerate(models.items()):
        stored = model.choice[index, : lkb_profile.FINDINGS.size]
        if not np.isfinite(stored).any():
            why = (
                "it is lost in the noise"
                if model.noisy
                else f"the patients are too few (it needs {cells.FEWEST} events)"
            )
            blocks.append(Notice(_NO_CURVE.format(arm=arm, why=why)))
            continue
        found = lkb_profile.FINDINGS.unpack(stored)
        blocks += _parameters(method, found, arm, noisy=model.noisy)
        blocks += [] if number else _curve(method, found, arm)
    return blocks


def _dose_in_words(method: LkbModel) -> str:
    if method.lkb.dose == method.endpoint.inputs[0].column:
        return f"{method.lkb.dose} in Gy"
    scale = f", taken as its EQD2 with an alpha/beta of {ratio:g} Gy" if (ratio := method.lkb.alpha_beta_gy) else ""
    return f"the gEUD of {method.lkb.dose}: (Σ v d^(1/n))^n, where the share v of its volume gets the dose d{scale}"


def _fixed_n(method: LkbModel) -> float | None:
    """A column tells it only if it is named as a mean dose or a gEUD."""
    metric = metric_named(method.endpoint.inputs[0].column)
    exponent = {"mean": 1.0, "a": metric.amount}.get(metric.kind) if metric else None
    return method.lkb.n or (1 / exponent if exponent else None)


def _parameters(method: LkbModel, found: Parts, arm: str, *, noisy: bool) -> list[Block]:
    fits_n, is_held = method.doses.fits_n, bool(np.isnan(found.n[1]))
    poorly = fits_n and lkb_profile.is_poorly_identified(*found.n[1:])
    for_this_n = ["for this n only"] if fits_n and is_held else []
    rows = [_row("TD50 (Gy)", found.td50_gy, for_this_n), _row("m", found.m, for_this_n)]
    if fits_n:
        least, greatest = np.exp(lkb.LOG_N[[0, -1]])
        ends = np.where(np.isclose(found.n[1:], [least, greatest], rtol=1e-3), [0, math.inf], found.n[1:])
        limits = f"only {least:g} to {greatest:g} is tried"
        notes = ["poorly identified", *([limits] if 0 in ends or math.inf in ends else [])] if poorly else []
        rows.append(_row("n", np.append(found.n[0], ends), notes))
    else:
        rows.append(["n", _fixed_n(method), None, None, "fixed" if method.lkb.n else "fixed by the column"])
    headers = ["Parameter", "Estimate", "95% from", "to", "Note"]
    return [
        Text(f"The {arm} model of {method.endpoint.event}. {_NOISY if noisy else _EXACT}"),
        Table(f"{method.endpoint.name}-lkb-{arm}", headers, rows, decimals=3),
        *([Notice(_HELD if is_held else _POORLY)] if poorly else []),
    ]


def _row(name: str, figures: FloatArray, notes: list[str]) -> list[Cell]:
    value, low, high = figures.tolist()
    open_ends = [
        text for text, is_open in (("no lower limit", low == 0), ("no upper limit", high == math.inf)) if is_open
    ]
    return [name, value, low or None, None if math.isinf(high) else high, "; ".join([*notes, *open_ends])]


def _curve(method: LkbModel, found: Parts, arm: str) -> list[Block]:
    seen_gy = np.maximum(found.centre_gy + _DEVIATIONS * found.spread_gy * np.array([-1, 1]), 0)
    top_gy = 10 * math.ceil(min(max(seen_gy[1], 1.2 * found.td50_gy[0]), 2 * seen_gy[1]) / 10)
    doses_gy = np.linspace(0, top_gy, _POINTS)
    terms = np.column_stack([np.ones(_POINTS), (doses_gy - found.centre_gy) / found.spread_gy])
    margin, error = terms @ found.point, np.sqrt((terms @ found.covariance * terms).sum(axis=1))
    risk, low, high = (lkb.risk(margin + sign * Z95 * error) for sign in (0, -1, 1))
    n = float(found.n[0]) if method.doses.fits_n else method.lkb.n
    label = f"gEUD of {method.lkb.dose}, n = {n:.2g} (Gy)" if n else f"{method.lkb.dose} (Gy)"
    name, event = f"{method.endpoint.name}-dose-response", method.endpoint.event
    caption = (
        f"The risk of {event} in the {arm} model, with its 95% band{' for this n' if method.doses.fits_n else ''}. Most"
        " patients lie in the grey range, their mean and two standard deviations. Beyond it the curve rests on its form"
        " alone."
    )
    with Chart(caption, inches=(7.5, 3.2), name=name) as chart:
        chart.axes.axvspan(*seen_gy, color="black", alpha=0.06, lw=0)
        chart.axes.fill_between(doses_gy, low, high, color=ARM_COLOURS[arm], alpha=0.2, lw=0)
        chart.axes.plot(doses_gy, risk, color=ARM_COLOURS[arm])
        chart.axes.set(xlabel=label, ylabel=f"Risk of {event} (NTCP)", xlim=(0, top_gy), ylim=(0, 1))
    rows = np.column_stack([doses_gy, risk, low, high])[::_EVERY].tolist()
    return [chart.plot, Table(name, [label, "Risk", "95% from", "to"], rows, decimals=3)]
