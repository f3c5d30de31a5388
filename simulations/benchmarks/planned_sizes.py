"""Studies of planned doses by the sites' sizes and the kind of trust, for kbp_accuracy.py and dose_accuracy.py.

A cell is sites x training patients, dealt anew for each of five seeds. Each site also holds a quarter as many
validation patients, from whom the study reports its own scores. `alone` and `adapted` are the mean of a seed's first
sites, as many as have 30 patients between them, or else the first. Exact sums are taken in one place, which gives the
same, and only once for the same patients.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.stats import sem

from rtfed.federation.local import LocalFederation
from rtfed.schema.scores import GAIN, UNTRAINED
from rtfed.schema.study import Study
from rtfed.studies.extraction import Case
from rtfed.studies.forecast import Forecaster, Trust, under
from rtfed.studies.registry import load_task, settings_of
from rtfed_sim.arms import Setup, fit_together
from rtfed_sim.options import Split
from rtfed_sim.splitting import Site, dealt_sites

SEEDS, SHOWN_IN = range(5), 4
OWN_PATIENTS = 30


@dataclass(frozen=True)
class Grid:
    study: Study
    training: Sequence[Case]
    validation: Sequence[Case]
    score: Callable[[object], dict[str, float]]
    """A model's exact scores on the validation patients: the task's metric, `UNTRAINED`, and any others to print."""
    with_alone: bool = True
    """And `adapted`, which builds on the model with own noise. The forecast's verdicts need neither."""
    _pooled: dict = field(default_factory=dict)

    def run(self, cells: str) -> dict[tuple[int, int], dict[str, float]]:
        """Prints each of the `cells`, as in 3x10,4x49, and returns the mean error of each of its arms."""
        metric, means, right = load_task(self.study.task).metric(settings_of(self.study)).name, {}, []
        for count, size in (map(int, cell.split("x")) for cell in cells.split(",")):
            scores, shown = self._measure(count, size)
            untrained = np.mean(scores[Trust.OWN_NOISE][UNTRAINED])
            print(f"{count} sites of {size}; untrained {untrained:.3f} Gy")
            for arm, by_name in scores.items():
                errors = by_name[metric]
                line = f"  {arm:<13} {np.mean(errors):.3f} Gy ({min(errors):.3f} to {max(errors):.3f})"
                for name in sorted(by_name.keys() - {metric, UNTRAINED}):
                    line += f", {name} {np.mean(by_name[name]):.2f}"
                if arm in shown:
                    forecaster = Forecaster(under(self.study, arm), count)
                    expected = forecaster.expect(patients := count * size / (1 - self.study.held_out))
                    answers = np.mean(errors) <= (untrained + expected.best) / 2 and shown[arm] >= SHOWN_IN
                    right.append(forecaster.answers(patients) == answers)
                    line += f"; gain shown {shown[arm]} times; forecast {expected.score:.2f} Gy"
                    line += f", {'answers' if answers else 'does not answer'}: {'right' if right[-1] else 'WRONG'}"
                print(line)
            if self.with_alone:
                gaps = np.subtract(scores["adapted"][metric], scores["alone"][metric]).reshape(len(SEEDS), -1)
                print(f"  adapted - alone {gaps.mean():+.3f} ± {sem(gaps.mean(axis=1)):.3f}, at most {gaps.max():+.3f}")
            means[count, size] = {arm: np.mean(by_name[metric]) for arm, by_name in scores.items()}
        print(f"The forecast's verdict is right in {sum(right)} of {len(right)} cells.", flush=True)
        return means

    def _measure(self, count: int, size: int):
        """By arm and name, the exact scores of each model; and by trust, how many studies' own scores showed a gain."""
        task, exact = load_task(self.study.task), settings_of(under(self.study, Trust.EXACT))
        scores, shown = defaultdict(lambda: defaultdict(list)), defaultdict(int)

        def enter(arm: str, model):
            for name, value in self.score(model).items():
                scores[arm][name].append(value)
            return model

        for seed in SEEDS:
            rng = np.random.default_rng(seed)
            some = [self.training[place] for place in rng.permutation(len(self.training))[: count * size]]
            held = [self.validation[n] for n in rng.permutation(len(self.validation))[: round(count * size / 4)]]
            sites, models = dealt_sites(some, held, count, Split.EVEN, rng), {}
            for trust in Trust:
                model, told = self._together(under(self.study, trust), sites, seed)
                models[trust] = enter(trust, model)
                shown[trust] += GAIN in told and told[GAIN].value > 1.645 * told[GAIN].error
            for site in sites[: max(OWN_PATIENTS // size, 1)] if self.with_alone else ():
                local = LocalFederation({site.name: site.features}, seed)
                alone = enter("alone", task.alone(local, exact))
                enter("adapted", task.adapted(models[Trust.OWN_NOISE], alone, local, exact))
        return scores, shown

    def _together(self, study: Study, sites: Sequence[Site], seed: int):
        """The study's model, and the scores that it reports."""
        if study.private:
            reported = {}
            return fit_together(study, sites, seed, Setup(), reported).model, reported[study.arm].scores
        patients = frozenset(case.id for site in sites for case in (*site.training, *site.held_out))
        if patients not in self._pooled:
            task, pooled = load_task(study.task), LocalFederation({site.name: site.features for site in sites}, seed)
            model = task.fit(pooled, settings_of(study))
            self._pooled[patients] = model, task.validate(model, pooled, settings_of(study))
        return self._pooled[patients]
