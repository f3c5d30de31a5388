"""kbp on OpenKBP's validation patients, by the sites' sizes and the kind of trust: means of five seeds.

Usage: python simulations/benchmarks/kbp_accuracy.py OPENKBP [MODEL] [--cells 3x10,4x49] [--plot PLOT.svg]

A cell is sites x training patients. Each site also holds a quarter as many validation patients, from whom the study
reports its own scores. `alone` and `adapted` are the mean of a seed's first sites, as many as have 30 patients
between them, or else the first. Exact sums are taken in one place, which gives the same. The plot is of four sites.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np

from rtfed.federation.local import LocalFederation
from rtfed.report.charts import BLUE, ORANGE, Chart
from rtfed.schema.scores import GAIN, UNTRAINED
from rtfed.studies.forecast import Forecaster, Trust, under
from rtfed.studies.registry import changed, load_study, load_task, settings_of
from rtfed.tasks.kbp.methods.scoring import COVERAGE, METRIC
from rtfed_sim.arms import Setup, fit_together
from rtfed_sim.options import Options, Split
from rtfed_sim.population import gather
from rtfed_sim.splitting import dealt_sites

SEEDS = range(5)
CELLS = "16x12,4x49,3x10,4x4,4x10,4x22"
OWN_PATIENTS, PLOTTED_SITES = 30, 4
TASK = load_task("kbp")
LINES = {
    Trust.EXACT: ("Exact sums", "#009e73"),
    Trust.SHARED_NOISE: ("Shared noise (an honest majority)", ORANGE),
    Trust.OWN_NOISE: ("Own noise (the default)", BLUE),
}


def together(study, sites, seed: int):
    """The study's model, and the scores that it reports."""
    if not study.private:
        pooled = LocalFederation({site.name: site.features for site in sites}, seed)
        model = TASK.fit(pooled, settings_of(study))
        return model, TASK.validate(model, pooled, settings_of(study))
    reported = {}
    return fit_together(study, sites, seed, Setup(), reported).model, reported[study.arm].scores


def measure(study, training, validation, count: int, size: int):
    """By arm, the exact scores of each model; and by trust, whether each study's own scores showed a gain."""
    exact = settings_of(under(study, Trust.EXACT))
    held_out = LocalFederation.of(held_out=[case.features for case in validation])
    scores, shown = defaultdict(list), defaultdict(list)
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        some = [training[place] for place in rng.permutation(len(training))[: count * size]]
        held = [validation[place] for place in rng.permutation(len(validation))[: round(count * size / 4)]]
        sites, models = dealt_sites(some, held, count, Split.EVEN, rng), {}
        for trust in Trust:
            models[trust], told = together(under(study, trust), sites, seed)
            shown[trust].append(GAIN in told and told[GAIN].value > 1.645 * told[GAIN].error)
            scores[trust].append(TASK.score_briefly(models[trust], held_out, exact))
        for site in sites[: max(OWN_PATIENTS // size, 1)]:
            local = LocalFederation({site.name: site.features}, seed)
            alone = TASK.alone(local, exact)
            for arm, model in (
                ("alone", alone),
                ("adapted", TASK.adapted(models[Trust.OWN_NOISE], alone, local, exact)),
            ):
                scores[arm].append(TASK.score_briefly(model, held_out, exact))
    return scores, shown


def values(runs, name: str = METRIC.name) -> np.ndarray:
    return np.array([run[name].value for run in runs])


def plot(gains: dict[int, dict[Trust, float]]) -> bytes:
    sizes = sorted(gains)
    with Chart("", inches=(6.5, 3.2)) as chart:
        for trust, (label, colour) in LINES.items():
            chart.axes.plot(sizes, [gains[size][trust] for size in sizes], "o-", color=colour, label=label)
        chart.axes.axhline(0, color="grey", linestyle=":")
        chart.log_scale(sizes)
        chart.axes.set(
            xlabel="Training patients at each of four sites", ylabel="Gain over a site alone (Gy of DVH error)"
        )
        chart.axes.legend(loc="lower right")
    return chart.plot.svg


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("openkbp", type=Path)
    parser.add_argument("model", nargs="?", default="voxel")
    parser.add_argument("--cells", default=CELLS)
    parser.add_argument("--plot", type=Path)
    given = parser.parse_args()
    study = changed(load_study("kbp"), settings={"model": given.model})
    data = Options(data=given.openkbp / "train-pats", test_data=given.openkbp / "validation-pats", sites=1)
    (everyone,) = gather(study, data).folds[0]
    gains, right = {}, []
    for count, size in (map(int, cell.split("x")) for cell in given.cells.split(",")):
        scores, shown = measure(study, everyone.training, everyone.held_out, count, size)
        untrained = values(scores["alone"], UNTRAINED).mean()
        print(f"{count} sites of {size}; untrained {untrained:.3f} Gy")
        for arm, runs in scores.items():
            errors = values(runs)
            line = f"  {arm:<13} {errors.mean():.3f} Gy ({errors.min():.3f} to {errors.max():.3f})"
            line += f", band holds {values(runs, COVERAGE).mean():.1f}%"
            if arm in shown:
                forecaster, patients = Forecaster(under(study, arm), count), count * size / (1 - study.held_out)
                expected = forecaster.expect(patients)
                answers = errors.mean() <= (untrained + expected.best) / 2 and sum(shown[arm]) >= 4
                right.append(forecaster.answers(patients) == answers)
                line += f"; gain shown {sum(shown[arm])} times; forecast {expected.score:.2f} Gy"
                line += f", {'answers' if answers else 'does not answer'}: {'right' if right[-1] else 'WRONG'}"
            print(line, flush=True)
        if count == PLOTTED_SITES:
            gains[size] = {trust: values(scores["alone"]).mean() - values(scores[trust]).mean() for trust in Trust}
    print(f"The forecast's verdict is right in {sum(right)} of {len(right)} cells.")
    if given.plot:
        given.plot.write_bytes(plot(gains))


if __name__ == "__main__":
    main()
