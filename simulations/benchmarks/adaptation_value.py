"""The true value of adaptation's policies on simulated patients, and what selection and the GAN do.

python simulations/benchmarks/adaptation_value.py policies|gan|selection [SEEDS]
"""

import sys
import time
from collections import defaultdict

import numpy as np
from threadpoolctl import threadpool_limits

from rtfed.federation.local import LocalFederation
from rtfed.phantoms.response import RESPONSES
from rtfed.schema.patient import Unusable
from rtfed.schema.study import Study
from rtfed.studies.registry import changed, load_study, settings_of
from rtfed.tasks.adaptation.methods import population, scaling
from rtfed.tasks.adaptation.methods.scoring import gap_closed
from rtfed.tasks.adaptation.settings import PAPER_MARKERS
from rtfed.tasks.adaptation.task import TASK
from rtfed_sim.options import Options
from rtfed_sim.simulation import run_simulation

IRRELEVANT = [f"noise_{number}" for number in range(50)]


def study_of(simulator: str, **settings: object) -> Study:
    study = load_study("adaptation")
    return changed(study, settings={**study.settings, "simulator": simulator, **settings})


def values(study: Study, arms: tuple[str, ...], seeds: int) -> None:
    """Each seed draws new patients to train on and to score, and new noise."""
    rows = defaultdict(list)
    for seed in range(seeds):
        scores = run_simulation(study, Options(arms=arms, seed=seed)).scores
        pairs = [(arm, "recommended") for arm in arms]
        pairs += [(arms[-1], policy) for policy in ("search", "td", "protocol", "fixed", "informed")]
        for arm, policy in pairs:
            of_arm = scores[arm]
            reward, over_limit = (of_arm[f"{name}/{policy}"].value for name in ("reward", "over_limit"))
            row = [reward, gap_closed(of_arm, policy), over_limit, of_arm["dqn_to_search_gy"].value]
            rows[arm if policy == "recommended" else policy].append(row)
    for name, by_seed in rows.items():
        rewards, gap, past_limit, apart_gy = np.transpose(by_seed)
        each = " ".join(f"{share:.0%}" for share in gap)
        apart = f"; DQN to search {apart_gy.mean():.2f} Gy, at most {apart_gy.max():.2f}" if name in arms else ""
        print(
            f"  {name:<10} reward {rewards.mean():.3f}; gap closed {gap.mean():.0%} ({each}); past the limit"
            f" {past_limit.mean():.1%} ({past_limit.min():.1%} to {past_limit.max():.1%}){apart}"
        )


def selection(simulator: str, seeds: int) -> None:
    """The seven true markers are candidates like the others."""
    study = study_of(simulator, markers=[], candidates=[*IRRELEVANT, *PAPER_MARKERS], most_selected=24)
    columns = dict.fromkeys(IRRELEVANT, study.table.columns["il4"]) | study.table.columns
    settings = settings_of(changed(study, privacy="none", table=study.table.model_copy(update={"columns": columns})))
    for seed in range(seeds):
        courses = []
        for record in TASK.demo(settings, seed):
            try:
                courses.append(TASK.features(record.load(), settings, labelled=True))
            except Unusable:
                continue
        federation, count = LocalFederation.of(courses), len(courses)
        chosen = population.fit(federation, settings, scaling.fit(federation, settings, count), count)[0].chosen
        names = {settings.columns[column] for column in chosen if column < len(settings.columns)}
        missed = ", ".join(sorted(set(PAPER_MARKERS) - names)) or "none"
        print(f"  seed {seed}: missed {missed}; {len(names.intersection(IRRELEVANT))} irrelevant columns taken")


def main(what: str, seeds: int) -> None:
    wall, cpu = time.perf_counter(), time.process_time()
    for simulator in RESPONSES:
        print(f"{simulator} (simulated data), seeds 0 to {seeds - 1}")
        if what == "selection":
            selection(simulator, seeds)
        elif what == "gan":
            values(study_of(simulator, gan=True), ("pooled",), seeds)
        else:
            values(study_of(simulator), ("alone", "private", "federated"), seeds)
    print(f"{time.process_time() - cpu:.0f} CPU seconds, {time.perf_counter() - wall:.0f} s of wall time")


if __name__ == "__main__":
    if sys.argv[1:2] not in (["policies"], ["gan"], ["selection"]):
        sys.exit(__doc__)
    with threadpool_limits(1):
        main(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 5)
