"""The accuracy of describe, outcome and survival, on public tables and on generated patients.

python simulations/benchmarks/outcomes.py DATA glioma|head-neck|radcure|gbm|learners|coverage [REPEATS]
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.stats import wilcoxon
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import LeaveOneOut, StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR, LinearSVC
from threadpoolctl import threadpool_limits

from rtfed.federation.local import LocalFederation
from rtfed.learners import table
from rtfed.learners.problem import Learner, Problem
from rtfed.privacy.release import Part
from rtfed.readers.cohort import find_patients
from rtfed.schema.scores import Z95
from rtfed.scores import histograms
from rtfed.scores.kaplan_meier import YEAR_DAYS, counting_grid, points_at
from rtfed.studies.extraction import Case, Traits, extract
from rtfed.studies.registry import budget_of, changed, load_study, load_task, settings_of
from rtfed.tabular import demo, summary
from rtfed.tabular.models import suffix
from rtfed.tasks.describe.report import curves_of
from rtfed_sim.consortium import run_consortium
from rtfed_sim.options import Options
from rtfed_sim.simulation import run_simulation

STUDIES = Path(__file__).parents[1] / "studies"
GLIOMA = "tcga-glioma/cohort.csv"
ARMS = ("alone", "federated", "private", "adapted")
EVENT = {"type": "yes-no", "outcome": True}
DAYS = {"type": "number", "unit": "days", "range": [0, 4000], "outcome": True}
PREDICTORS = {
    "age": {"type": "number", "range": [0, 100]},
    "male": {"type": "yes-no"},
    "dose": {"type": "number", "range": [20, 80]},
}


def compare(name, study, **options):
    outcome = run_simulation(load_study(study), Options(folds=5, **options))
    print(name, *(f"{arm} {scores['c_index'].value:.4f}" for arm, scores in outcome.scores.items()), flush=True)
    return outcome


def glioma(data, repeats):
    compare("glioma", "survival", data=data / GLIOMA, sites="centre", min_patients=20, arms=ARMS, repeats=repeats)


def head_neck(data, repeats):
    path = data / "head-neck-4-centres/INFOclinical_HN_Version2_30may2018.xlsx"
    study = STUDIES / "head-neck-recurrence.toml"
    compare("head-neck", study, data=path, sites="sheet", arms=("alone", "federated"), repeats=repeats)


def radcure(data, repeats):
    path, arms = data / "radcure/RADCURE_Clinical_v04_20241219.xlsx", ("alone", "pooled", "private")
    for sites in (8, 32):
        compare(f"{sites} sites", STUDIES / "radcure-survival.toml", data=path, sites=sites, arms=arms, repeats=repeats)


def rows_of(study, path):
    records = find_patients(path, columns=study.table)
    return [case.features for case in extract(load_task(study.task), settings_of(study), records).cases]


def gbm(data, repeats):
    """As the paper: one search on everyone, and then leave-one-out. Nested: a search inside each fold."""
    path, study = data / "cfb-gbm/modeling_table.csv", changed(load_study(STUDIES / "gbm-dvh.toml"), privacy="none")
    task, settings, rows = load_task("survival"), settings_of(study), rows_of(study, path)
    nested = compare("gbm", STUDIES / "gbm-dvh.toml", data=path, sites=1, arms=("pooled",), repeats=repeats)
    model, errors = task.fit(LocalFederation.of(rows), settings), {}
    for index, (method, choice) in enumerate(zip(task.methods(settings), model.choice, strict=True)):
        name, scores = method.endpoint.name, nested.scores["pooled"]
        figures = [scores[key + suffix(settings, index)].value for key in ("c_index", "error_days", "auc_at_median")]
        print("{:16} nested: C {:.3f}, error {:.0f} days, AUC {:.3f}".format(name, *figures))
        x, days = map(np.array, zip(*map(method.example, rows), strict=True))
        if settings.models[index].method == "svr":
            found = method.regression.choice_layout.unpack(choice[np.isfinite(choice)])
            exact = SVR(C=float(found.c), epsilon=float(found.epsilon), gamma=float(found.gamma))
            svr, kept = make_pipeline(StandardScaler(), exact), x[:, found.kept > 0]
            predicted = days.std() * cross_val_predict(svr, kept, days / days.std(), cv=LeaveOneOut())
            errors[name], auc = np.abs(predicted - days), roc_auc_score(days > np.median(days), predicted)
            print(f"{'':16} as the paper, by the search's own leave-one-out: error {found.error_days:.0f} days")
            print(f"{'':16} exact kernel: error {errors[name].mean():.0f} days, AUC {auc:.3f}, {kept.shape[1]} inputs")
    print(f"The median for everyone: error {np.abs(days - np.median(days)).mean():.0f} days")
    for other in ("svr-clinical", "svr-dvh"):
        print(f"Exact kernel, both against {other}: p {wilcoxon(errors['svr-both'], errors[other]).pvalue:.3f}")


def learners(data, repeats):
    """Death within a year of radiotherapy, among the glioma patients in whom that is known."""
    study = load_study("survival")
    method = load_task("survival").methods(settings_of(study))[0]
    x, days = map(np.array, zip(*map(method.example, rows_of(study, data / GLIOMA)), strict=True))
    known = (days > 0) | (-days > YEAR_DAYS)
    x, y = x[known], (np.abs(days[known]) <= YEAR_DAYS).astype(float)
    problem = Problem(name="year", inputs=x.shape[1], example=lambda pair: pair, noisy=False)
    pairs = [
        (Learner(kind="svm", penalty=1), LinearSVC()),
        (Learner(kind="svm", penalty=1, kernel="rbf"), SVC()),
        (Learner(kind="forest"), RandomForestClassifier(40, max_depth=5, min_samples_leaf=5, random_state=0)),
        (Learner(kind="boosting"), GradientBoostingClassifier(n_estimators=40, min_samples_leaf=5, random_state=0)),
    ]
    for learner, peer in pairs:
        aucs = []
        for seed in range(repeats):
            for train, test in StratifiedKFold(5, shuffle=True, random_state=seed).split(x, y):
                weights = table.fit(learner, problem, LocalFederation.of(list(zip(x[train], y[train], strict=True))))
                theirs = make_pipeline(StandardScaler(), peer).fit(x[train], y[train])
                rank = getattr(theirs, "decision_function", None)
                both = (
                    table.predict(learner, weights, x[test]),
                    rank(x[test]) if rank else theirs.predict_proba(x[test])[:, 1],
                )
                aucs.append([roc_auc_score(y[test], ranks) for ranks in both])
        print("{:10} rtfed {:.3f}, scikit-learn {:.3f}".format(learner.label, *np.mean(aucs, axis=0)), flush=True)


def generated(study):
    task, settings = load_task(study.task), settings_of(study)
    records = demo.records(settings, [("days", "event")] if "days" in settings.columns else [], 0, count=10_000)
    return [task.features(record.load(), settings, labelled=True) for record in records]


def private_run(study, population, seed):
    """Through the gate of one site, with a new draw of 250 patients to train on and 150 to score."""
    task, settings = load_task(study.task), settings_of(study)
    traits = Traits(marks=frozenset(), target_cc=None)
    drawn = np.random.default_rng(seed).choice(len(population), 400, replace=False)
    cases = [Case(str(number), population[number], traits) for number in drawn]
    sites = {"site": {Part.TRAINING: cases[:250], Part.HELD_OUT: cases[250:]}}

    def conduct(federation):
        model = task.fit(federation, settings)
        return model, {} if study.task == "describe" else task.validate(model, federation, settings)

    return run_consortium(study, budget_of(study), sites, conduct, seed)


def endpoint_intervals(study, draws):
    """Each interval with its truth. A score's truth is the same model's exact score on 2,000 patients."""
    task, settings = load_task(study.task), settings_of(study)
    method, metric = task.methods(settings)[0], task.metric(settings).name
    population = generated(study)
    x, y = map(np.array, zip(*map(method.example, population[:2000]), strict=True))
    pairs = (y[:, None] > 0) & (np.abs(y)[:, None] < np.abs(y)) if metric == "c_index" else y[:, None] > y
    for seed in range(draws):
        model, scores = private_run(study, population, seed)
        for (value, error), truth in zip(model.ratios[0], demo.log_ratios(settings, protective_dose=True), strict=True):
            yield "ratios", value - Z95 * error, value + Z95 * error, truth
        risk = method.predict(model.weights[0], x) * (-1 if metric == "c_index" else 1)
        value, error = (scores[metric].value, scores[metric].error) if metric in scores else (np.nan, np.nan)
        yield metric, value - Z95 * error, value + Z95 * error, (pairs & (risk[:, None] > risk)).sum() / pairs.sum()


def describe_intervals(study, draws):
    """The truth is the exact description of the whole population."""
    settings, exact = settings_of(study), settings_of(changed(study, privacy="none"))
    population = generated(study)
    whole = load_task("describe").fit(LocalFederation.of(population), exact)
    true_figures, (_, true_curve) = list(summary.estimates(exact, whole.total)), curves_of(whole, exact, 0)["all"]
    coarse, fine = (points_at(counting_grid(exact.years, 10, noisy=noisy), exact.years) for noisy in (True, False))
    for seed in range(draws):
        model, _ = private_run(study, population, seed)
        noise_sd, patients = model.total.noise_sd, summary.patient_count(settings, model.total)
        yield "count", patients - Z95 * noise_sd, patients + Z95 * noise_sd, 400
        for found, true in zip(summary.estimates(settings, model.total, to_show=True), true_figures, strict=True):
            ends = found.value - Z95 * found.error, found.value + Z95 * found.error
            yield "shares" if found.level else "means", *ends, true.value
        for counts, true in zip(model.histograms, whole.histograms, strict=True):
            _, *ends = histograms.quantile(counts, 0.5, float(model.noise.histograms))
            yield "medians", *ends, histograms.quantile(true, 0.5)[0]
        _, curve = curves_of(model, settings, 0)["all"]
        for point, true_point in zip(coarse, fine, strict=True):
            yield "Kaplan-Meier", curve.low[point], curve.high[point], true_curve.survival[true_point]


def coverage(data, draws):
    for name, outcomes, intervals in (
        ("describe", {"event": EVENT, "days": DAYS}, describe_intervals),
        ("outcome", {"event": EVENT}, endpoint_intervals),
        ("survival", {"event": EVENT, "days": DAYS}, endpoint_intervals),
    ):
        study = changed(load_study(name), table={"columns": PREDICTORS | outcomes}, settings={})
        found = defaultdict(list)
        for figure, *numbers in intervals(study, draws):
            found[figure].append(numbers)
        for figure, rows in found.items():
            low, high, truth = np.transpose(rows)
            given = np.isfinite(low)
            covered = ((low <= truth) & (truth <= high))[given].mean()
            print(
                f"{name}, {figure}: {covered:.1%} of {given.sum()} intervals cover; {(~given).sum()} withheld",
                flush=True,
            )


if __name__ == "__main__":
    folder, part, *count = sys.argv[1:]
    parts = {"glioma": glioma, "head-neck": head_neck, "radcure": radcure, "gbm": gbm, "learners": learners}
    with threadpool_limits(1):
        run = (parts | {"coverage": coverage})[part]
        run(Path(folder) / "outcomes", int(count[0]) if count else 200 if part == "coverage" else 10)
