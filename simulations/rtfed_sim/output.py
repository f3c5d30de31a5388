"""What a simulation writes: metrics, model files and the report."""

import re
from collections.abc import Sequence
from pathlib import Path

from rtfed.federation.arms import ALL_ARMS
from rtfed.report.arms import metrics_json
from rtfed.report.folder import METRICS_FILE, MODEL_FILE, PAGE_FILE, claim
from rtfed.report.written import replace_files, require_plain_folder
from rtfed.schema.card import Privacy
from rtfed.schema.study import Study
from rtfed.studies.bootstrap import mean_scores
from rtfed.studies.model_file import ModelFile
from rtfed.studies.registry import load_task
from rtfed_server.results import Made, model_file
from rtfed_sim.page import reported_lines, simulation_page
from rtfed_sim.simulation import Outcome

NOT_PRIVATE = "Not private: it comes from a simulation, in which a seed fixes the noise and no ledger is charged."


def claim_for_simulation(out: Path, study: Study, arms: Sequence[str]) -> None:
    """Before the work: refuses a folder in which `write_outcome` would meet a user's file."""
    require_plain_folder(out / "models")
    files = MODEL_FILE, *_models_in(out, arms), "tables/arms.csv", "tables/sites.csv", "tables/scores.csv"
    claim(out, replace_simulation=True, files=(*files, "figures/arms.svg", *load_task(study.task).study_files))


def write_outcome(outcome: Outcome, out: Path) -> Path:
    """Replaces an earlier simulation's files, and returns the report's path."""
    told = {arm: reported.scores.get(outcome.metric.name) for arm, reported in outcome.reported.items()}
    metrics = metrics_json(
        outcome.metric,
        outcome.scores,
        outcome.estimates if outcome.has_intervals else {},
        untrained=outcome.untrained,
        reported={arm: score.value for arm, score in told.items() if score},
        reported_errors={arm: score.error for arm, score in told.items() if score and score.error is not None},
        sites={arm: {site: outcome.at_site(arm, site) for site in sites} for arm, sites in outcome.scored.items()},
        sweep={f"{epsilon:g}": values for epsilon, values in outcome.sweep.items()},
        epsilon=outcome.study.epsilon,
        seed=outcome.options.seed,
        repeats=outcome.options.repeats,
        left_out=len(outcome.population.left_out),
        simulation=True,
        simulated_data=outcome.options.simulated_data,
        private=False,
    )
    files = {METRICS_FILE: metrics}
    for name, file in model_files(outcome).items():
        files[f"models/{name}.rtfed"] = file.to_bytes()
        if name == "private":
            files[MODEL_FILE] = files["models/private.rtfed"]
    earlier = (MODEL_FILE, *_models_in(out, ALL_ARMS)) if (out / METRICS_FILE).exists() else ()
    replace_files(out, files | simulation_page(outcome).files(), stale=earlier)
    return out / PAGE_FILE


def _models_in(out: Path, arms: Sequence[str]) -> list[str]:
    """The files with names that a simulation gives to these arms' models."""
    found = (file for file in out.glob("models/*.rtfed") if re.sub(r"-\d+$", "", file.stem) in arms)
    return [f"models/{file.name}" for file in found]


def model_files(outcome: Outcome) -> dict[str, ModelFile]:
    trained = {site.name: len(site.training) for site in outcome.population.folds[0]}
    files, start, sites = {}, outcome.start, list(trained)
    for arm, models in outcome.models.items():
        by_site = {f"{arm}-{number}": [site] for number, site in enumerate(sites, 1)}
        named = by_site if arm in ("alone", "adapted") else {arm: sites}
        for (name, users), fitted in zip(named.items(), models, strict=False):
            scores, sources = (
                mean_scores([outcome.scored[arm][site][0] for site in users]),
                users if arm == "alone" else sites,
            )
            made = Made(fitted.model, scores, patients=sum(trained[site] for site in sources))
            files[name] = model_file(outcome.study, sources, made, start, name).with_card(
                settings=fitted.settings.model_dump(mode="json"),
                privacy=Privacy(private=False, statement=NOT_PRIVATE),
                simulated=outcome.options.simulated_data,
                generated=outcome.options.data is None and (start is None or start.file.card.generated),
            )
    return files


def summary(outcome: Outcome) -> str:
    decimals, label = outcome.metric.decimals, " (simulated data)" if outcome.options.simulated_data else ""
    intervals = "with 95% intervals" if outcome.has_intervals else "of too few patients for an interval"
    lines = [f"{outcome.metric.title}, {intervals}{label}"]
    for arm, (value, low, high) in outcome.estimates.items():
        interval = f"  ({low:.{decimals}f} to {high:.{decimals}f})" if outcome.has_intervals else ""
        lines.append(f"  {arm:<10} {value:.{decimals}f}{interval}")
    if outcome.untrained is not None:
        lines.append(f"  {'untrained':<10} {outcome.untrained:.{decimals}f}")
    return "\n".join([*lines, *reported_lines(outcome)])
