"""kbp on OpenKBP's validation patients, by the sites' sizes and the kind of trust: means of five seeds.

Usage: python simulations/benchmarks/kbp_accuracy.py OPENKBP [MODEL] [--cells 3x10,4x49] [--plot PLOT.svg]

The method is in planned_sizes.py. The plot is of four sites.
"""

import argparse
from pathlib import Path

from planned_sizes import Grid

from rtfed.federation.local import LocalFederation
from rtfed.report.charts import BLUE, ORANGE, Chart
from rtfed.schema.scores import UNTRAINED
from rtfed.studies.forecast import Trust, under
from rtfed.studies.registry import changed, load_study, load_task, settings_of
from rtfed.tasks.kbp.methods.scoring import COVERAGE, METRIC
from rtfed_sim.options import Options
from rtfed_sim.population import gather

CELLS = "16x12,4x49,3x10,4x4,4x10,4x22"
PLOTTED_SITES = 4
TASK = load_task("kbp")
LINES = {
    Trust.EXACT: ("Exact sums", "#009e73"),
    Trust.SHARED_NOISE: ("Shared noise (an honest majority)", ORANGE),
    Trust.OWN_NOISE: ("Own noise (the default)", BLUE),
}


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
    held_out = LocalFederation.of(held_out=[case.features for case in everyone.held_out])

    def score(model) -> dict[str, float]:
        scores = TASK.score_briefly(model, held_out, settings_of(under(study, Trust.EXACT)))
        return {name: scores[name].value for name in (METRIC.name, UNTRAINED, COVERAGE)}

    errors = Grid(study, everyone.training, everyone.held_out, score).run(given.cells)
    if given.plot:
        plotted = {size: by_arm for (count, size), by_arm in errors.items() if count == PLOTTED_SITES}
        gains = {size: {trust: gy["alone"] - gy[trust] for trust in Trust} for size, gy in plotted.items()}
        given.plot.write_bytes(plot(gains))


if __name__ == "__main__":
    main()
