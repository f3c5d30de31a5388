"""Private ratios and LKB parameters: whether they tend to the exact ones, and whether their intervals cover.

python simulations/benchmarks/intervals.py gbsg2|odds|hazards|lkb [DRAWS]

Sums are clipped and noised as the gate does it, with a whole study's budget, and all patients train.
"""

import math
import sys
import warnings
from collections import Counter

import numpy as np
import statsmodels.api as sm
from lifelines import CoxPHFitter
from lifelines.datasets import load_gbsg2
from scipy.special import expit, ndtr
from statsmodels.tools.sm_exceptions import PerfectSeparationWarning
from threadpoolctl import threadpool_limits

from rtfed.federation.protocol import Total, as_parameters
from rtfed.learners.lkb_profile import FINDINGS, is_poorly_identified
from rtfed.privacy.release import clipped_sum
from rtfed.schema.scores import Z95
from rtfed.studies.registry import budget_of, changed, load_study, load_task, settings_of
from rtfed.tabular.models import validation_of
from rtfed.tabular.rows import encoded
from rtfed.tasks.outcome import demo

YES_NO, EVENT = {"type": "yes-no"}, {"event": {"type": "yes-no", "outcome": True}}
DAYS = {"days": {"type": "number", "unit": "days", "range": [0, 4000], "outcome": True}}


def number(high):
    return {"type": "number", "range": [0, high]}


class Sites:
    """`patients` counts how often each row was drawn, so that a sum takes each of them once."""

    def __init__(self, allowances, count, patients, seed):
        self.rng, self._allowances, self._count, self._patients = (
            np.random.default_rng(seed),
            allowances,
            count,
            patients,
        )

    def sum(self, release, parameters=()):
        allowance, flat = self._allowances[release.name], as_parameters(release, parameters)
        noise_sd, total = allowance.noise_sd * math.sqrt(self._count), 0
        for times in set(self._patients.values()):
            rows = [row for row, drawn in self._patients.items() if drawn == times]
            total += times * clipped_sum(release, rows, flat, bound=allowance.bound)
        return Total(total + self.rng.normal(0, noise_sd, release.size), noise_sd)


class Trial:
    def __init__(self, task, columns, sites, epsilon=4.0, **model):
        study = changed(load_study(task), table={"columns": columns}, settings={"models": [model]}, epsilon=epsilon)
        self.settings, self._sites = settings_of(study), sites
        self.method = load_task(task).methods(self.settings)[0]
        self._allowances = budget_of(study.among(sites)).allowances

    def row(self, **values):
        return encoded({name: float(value) for name, value in values.items()}, self.settings)

    def fit(self, rows, seed):
        sites = Sites(self._allowances, self._sites, Counter(rows), seed)
        return self.method.fit(validation_of(self.method, self.settings).fitting, sites, findings=True)

    def ratios(self, rows, seed):
        """(predictor, 2): the log ratio and its error, for a unit of each column."""
        return self.fit(rows, seed).ratios / [[item.half_range] for item in self.method.endpoint.inputs]


def gbsg2(draws):
    """The ratio for ten positive nodes, adjusted for hormones and the tumour's size, at three sites."""
    frame = load_gbsg2().rename(columns={"time": "days", "cens": "event"}).assign(hormones=lambda f: f.horTh == "yes")
    columns = {"pnodes": number(60), "hormones": YES_NO, "tsize": number(150)}
    frame = frame[[*columns, "days", "event"]].astype(float)
    cox = CoxPHFitter().fit(frame, "days", "event").params_.pnodes
    logistic = sm.Logit(frame.event, sm.add_constant(frame[list(columns)])).fit(disp=0).params.pnodes
    for task, exact in (("survival", cox), ("outcome", logistic)):
        print(f"{task}: exact {math.exp(10 * exact):.2f}")
        for epsilon in (4.0, 16.0, 50.0, 200.0, 1000.0):
            trial = Trial(task, columns | EVENT | (DAYS if task == "survival" else {}), 3, epsilon)
            rows = [trial.row(**values) for values in frame.to_dict("records")]
            value, error = np.transpose([trial.ratios(rows, seed)[0] for seed in range(draws)])
            ratio, low, high = (np.exp(10 * np.nanmean(value + sign * Z95 * error)) for sign in (0, -1, 1))
            covered, given = (np.abs(value - exact) < Z95 * error).sum(), np.isfinite(error).sum()
            print(
                f"  epsilon {epsilon:g}: {ratio:.2f} ({low:.2f} to {high:.2f}); {covered} of {given} cover", flush=True
            )


def ratio_coverage(task, draws, cells):
    """Of a skewed count, a yes-no column and an age, each of whose effects is straight."""
    columns, truth = {"nodes": number(60), "male": YES_NO, "age": number(100)}, np.array([0.08, 0.4, -0.025])
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.lognormal(1.2, 0.9, 120).clip(0, 60), rng.random(120) < 0.4, 100 * rng.beta(4, 4, 120)])
    margins = (x - x.mean(axis=0)) @ truth
    for sites, patients, epsilon in cells:
        trial = Trial(task, columns | EVENT | (DAYS if task == "survival" else {}), sites, epsilon)
        kinds = [dict(zip(columns, values, strict=True)) for values in x]
        by_event, found = [[trial.row(**kind, event=event) for event in (0, 1)] for kind in kinds], []
        for seed in range(draws):
            drawn = rng.integers(len(x), size=patients)
            if task == "outcome":
                rows = [by_event[kind][int(rng.random() < expit(margins[kind] - 1))] for kind in drawn]
            else:
                dies = 900 * (rng.exponential(size=patients) * np.exp(-margins[drawn])) ** (1 / 1.2)
                times = zip(drawn, dies, rng.uniform(180, 2900, patients), strict=True)
                rows = [trial.row(**kinds[kind], days=min(t, end), event=t < end) for kind, t, end in times]
            found.append(trial.ratios(rows, seed))
        value, error = np.transpose(found)
        covered, given = (np.abs(value - truth[:, None]) < Z95 * error).sum(axis=1), np.isfinite(error).sum(axis=1)
        shares = ", ".join(f"{name} {a} of {b}" for name, a, b in zip(columns, covered, given, strict=True))
        print(f"{task}, {patients} patients at {sites} sites, epsilon {epsilon:g}: {shares} cover", flush=True)


def odds(draws):
    ratio_coverage("outcome", draws, [(3, 1000, 4.0), (3, 1000, 50.0)])


def hazards(draws):
    ratio_coverage("survival", draws, [(1, 400, 4.0)])


def lkb(draws):
    """On the DVHs of 60 generated patients. Where n is held, the truth is the best curve for that n."""
    warnings.simplefilter("ignore", PerfectSeparationWarning)  # The best curve is fitted to the true risks.
    rng = np.random.default_rng(0)
    for patients, model in ((400, {"dose": "Lungs", "n": demo.N}), (1000, "Lungs")):
        trial = Trial("outcome", EVENT, 3, lkb=model)
        values = [record.load().clinical for record in demo.demo(trial.settings, 0, count=60)]
        by_event = [[trial.row(**{**one, "event": event}) for event in (0, 1)] for one in values]
        x, doses = np.array([trial.method.example(rows[0])[0] for rows in by_event]), trial.method.doses
        truth = np.array([100 * demo.TD50_SHARE, demo.M, demo.N])
        risks = ndtr((doses.local(x, math.log(demo.N))[:, 0] - truth[0]) / (truth[1] * truth[0]))
        covered, well = {"with n": [], "n fixed or held": []}, 0
        for seed in range(draws):
            rows = [by_event[kind][int(rng.random() < risks[kind])] for kind in rng.integers(60, size=patients)]
            found = FINDINGS.unpack(trial.fit(rows, seed).choice)
            _, low, high = np.transpose([found.td50_gy, found.m, found.n])
            if np.isfinite(low[2]):
                covered["with n"].append((low <= truth) & (truth <= high))
                well += not is_poorly_identified(low[2], high[2])
            elif np.isfinite(low[0]):
                terms = sm.add_constant(doses.local(x, math.log(found.n[0]))[:, 0])
                start, slope = sm.GLM(risks, terms, sm.families.Binomial(sm.families.links.Probit())).fit().params
                best = np.array([-start / slope, -1 / start])
                covered["n fixed or held"].append((low[:2] <= best) & (best <= high[:2]))
        print(f"{model}, {patients} patients at 3 sites, {draws} draws: n is well identified in {well}")
        for name, rows in covered.items():
            print(f"  {name}: of {len(rows)}, TD50, m and any n cover in {np.sum(rows, axis=0)}", flush=True)


if __name__ == "__main__":
    part, *count = sys.argv[1:]
    with threadpool_limits(1):
        run = {"gbsg2": gbsg2, "odds": odds, "hazards": hazards, "lkb": lkb}[part]
        run(int(count[0]) if count else 5 if part == "gbsg2" else 200)
