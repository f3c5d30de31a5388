"""Whether the intervals of the patient flow, the table by outcome and the missing values hold under noise.

python simulations/benchmarks/patients.py [DRAWS]

Each draw takes new simulated patients, for 8 sites at the default epsilon. The sums are noised as the gates do it, and
the intervals are read from the report's tables. A count is compared with that draw's own, and a mean or a percentage
with the population's.
"""

import math
import re
import sys
from collections import defaultdict

import numpy as np

from rtfed.federation.protocol import Total
from rtfed.privacy.release import LEFT_OUT, Reason, contribution
from rtfed.report.page import Table
from rtfed.schema.patient import Patient
from rtfed.schema.study import Study
from rtfed.studies.registry import budget_of, load_task, settings_of
from rtfed.tabular import flow, flow_pages, patient_pages, summary
from rtfed.tabular.describing import event_of
from rtfed.tabular.rows import row_of

SITES, ASSESSED, POPULATION, SHARE_HELD_OUT = 8, 1600, 8000, 0.2
STAGES = ["I", "II", "III", "IV", "X"]
STUDY = Study(
    task="outcome",
    table={
        "eligible": [{"column": "age", "at_most": 85.0}],
        "columns": {
            "age": {"type": "number", "range": [18.0, 100.0]},
            "nodes": {"type": "number", "range": [0.0, 50.0]},
            "stage": {"type": "category", "levels": STAGES},
            "smoker": {"type": "yes-no", "fill": "no"},
            "weight": {"type": "number", "range": [30.0, 200.0], "if_missing": "keep"},
            "dead": {"type": "yes-no", "outcome": True},
        },
    },
)
LEFT_OUT_SHARES = {"age is above 85": 0.12, "nodes": 0.06, "stage": 0.005, "dead": 0.035}
SETTINGS, ALLOWANCES = settings_of(STUDY), budget_of(STUDY).allowances


def patient(rng):
    age, nodes = rng.uniform(35, 85), min(round(rng.lognormal(1, 1)), 50)
    stage, is_filled = str(rng.choice(STAGES, p=[0.45, 0.35, 0.17, 0.02, 0.01])), rng.random() < 0.2
    values = {
        "age": age,
        "nodes": float(nodes),
        "stage": stage,
        "smoker": float(not is_filled and rng.random() < 0.4),
        "weight": None if rng.random() < 0.15 else rng.uniform(45, 120),
        "dead": float(rng.logistic() < 0.05 * (age - 60) + 0.08 * nodes + 0.4 * STAGES.index(stage) - 1.4),
    }
    return row_of(Patient("", clinical=values, filled=("smoker",) if is_filled else ()), SETTINGS)


class Sums:
    """Of the patients who were drawn, each as often as `times` says."""

    def __init__(self, numbers, times, rng=None):
        self.rng, self._numbers, self._times = rng, numbers, times

    def sum(self, release):
        total = self._times[release.parts == LEFT_OUT] @ self._numbers[release.name]
        noise_sd = ALLOWANCES[release.name].noise_sd * math.sqrt(SITES) if self.rng else 0.0
        return Total(total + (self.rng.normal(0, noise_sd, release.size) if self.rng else 0), noise_sd)


def tables_of(sums):
    patients, event = load_task("outcome").patients_of(sums, SETTINGS), event_of(SETTINGS)
    blocks = flow_pages.flow_blocks(SETTINGS, patients, event, SHARE_HELD_OUT)
    blocks += patient_pages.patient_blocks(SETTINGS, patients, event)
    return patients, {block.name: block.rows for block in blocks if isinstance(block, Table)}


def main(draws):
    flow_pages._diagram = lambda *_: None
    rng, grounds = np.random.default_rng(0), flow.grounds(SETTINGS)
    everyone = {
        False: [patient(rng) for _ in range(POPULATION)],
        True: [Reason(np.array(n)) for n in range(len(grounds))],
    }
    numbers = {
        release.name: np.array([contribution(release, one, np.zeros(0)) for one in everyone[release.parts == LEFT_OUT]])
        for release in load_task("outcome").patient_releases(SETTINGS)
    }
    shares = np.array([LEFT_OUT_SHARES.get(ground.label, 0.0) for ground in grounds])
    _, true = tables_of(Sums(numbers, {False: np.ones(POPULATION), True: shares * 0}))
    covered, sums_of_shares = defaultdict(list), []

    def note(kind, truth, low, high):
        covered[kind].append(math.nan if low is None or math.isnan(low) else low <= truth <= high)

    for _ in range(draws):
        *left_out, analysed = rng.multinomial(ASSESSED, [*shares, 1 - shares.sum()])
        times = {False: np.bincount(rng.integers(POPULATION, size=analysed), minlength=POPULATION), True: left_out}
        (exactly, drawn), (_, told) = tables_of(Sums(numbers, times)), tables_of(Sums(numbers, times, rng))
        held_out = rng.binomial(analysed, SHARE_HELD_OUT)
        counts = {(stage, "all"): 0 for stage in flow.Stage} | {("Training", "all"): analysed - held_out}
        counts |= {("Held out", "all"): held_out, ("Assessed", "all"): ASSESSED, ("Analysed", "all"): analysed}
        counts["Eligible", "all"] = ASSESSED - left_out[0]
        counts["Analysed", "with dead = yes"] = summary.level_count(SETTINGS, exactly.total, "dead", "yes")[0]
        for ground, count in zip(grounds, left_out, strict=True):
            counts[ground.stage, ground.label] = count
            counts[ground.stage, "all"] += count
        for step, detail, _, low, high in told["flow"]:
            kind = "flow: training, held out" if step in ("Training", "Held out") else "flow: totals and events"
            if step in list(flow.Stage):
                kind = "flow: stages" if detail == "all" else "flow: reasons that are listed"
            note(kind, round(counts[step, detail]), low, high)
        for row, truth in zip(told["missing-values"], drawn["missing-values"], strict=True):
            if isinstance(row[2], str):
                note("missing or filled in", truth[2], *map(int, re.findall(r"\d+", row[2])[-2:]))
        for row, truth in zip(told["patients"][1:], true["patients"][1:], strict=True):
            note("all: percentages" if "%" in row[0] else "all: means", truth[1], *row[2:4])
        sums_of_shares.append(sum(row[1] for row in told["patients"] if row[0].startswith("stage")))
        for row, truth in zip(told["patients-by-outcome"][1:], true["patients-by-outcome"][1:], strict=True):
            kind = "percentages" if "%" in row[0] else "means, skewed" if "nodes" in row[0] else "means"
            note(f"by outcome: {kind}", truth[1], *row[2:4])
            note(f"by outcome: {kind}", truth[3], *row[5:7])
    for kind, hits in covered.items():
        withheld = int(np.isnan(hits).sum())
        print(f"{kind:<32} cover {np.nanmean(hits):.1%}  given {len(hits) - withheld}  withheld {withheld}")
    print(f"The stages add up to between {min(sums_of_shares):.1f}% and {max(sums_of_shares):.1f}%.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200)
