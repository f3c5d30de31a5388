"""What a simulation writes: metrics, model files and the report."""

import json
from pathlib import Path

from rtfed.federation.arms import ALL_ARMS
from rtfed.federation.model_file import ModelFile
from rtfed.federation.resampling import mean_scores
from rtfed.federation.task import Scores
from rtfed.files import write_whole
from rtfed.report.arms import titled
from rtfed.report.folder import METRICS_FILE, MODEL_FILE
from rtfed.schema.card import Card, Privacy
from rtfed_sim.arms import OWN_ARMS
from rtfed_sim.page import simulation_page
from rtfed_sim.simulation import Outcome

NOT_PRIVATE = "Not private: it comes from a simulation, in which a seed fixes the noise and no ledger is charged."


def write_outcome(outcome: Outcome, out: Path) -> Path:
    """Replaces an earlier simulation's files, and returns the report's path."""
    page = simulation_page(outcome)
    out.mkdir(parents=True, exist_ok=True)
    if (out / METRICS_FILE).exists():
        for earlier in (out / MODEL_FILE, *(file for arm in ALL_ARMS for file in out.glob(f"models/{arm}*.rtfed"))):
            earlier.unlink(missing_ok=True)
    write_whole(out / METRICS_FILE, json.dumps(metrics(outcome), indent=2).encode())
    for name, file in model_files(outcome).items():
        file.save(out / "models" / f"{name}.rtfed")
        if name == "private":
            file.save(out / MODEL_FILE)
    return page.write(out)


def metrics(outcome: Outcome) -> dict[str, object]:
    estimates = {arm: outcome.estimate(arm) for arm in outcome.scores}
    return {
        "metric": outcome.metric.name,
        "arms": {arm: one.value for arm, one in estimates.items()},
        "intervals": {arm: [one.low, one.high] for arm, one in estimates.items()},
        "scores": {arm: _values(scores) for arm, scores in outcome.scores.items()},
        "sites": {arm: {site: outcome.at_site(arm, site) for site in sites} for arm, sites in outcome.scored.items()},
        "sweep": {f"{epsilon:g}": values for epsilon, values in outcome.sweep.items()},
        "epsilon": outcome.study.epsilon,
        "seed": outcome.options.seed,
        "repeats": outcome.options.repeats,
        "left_out": len(outcome.population.left_out),
        "simulation": True,
        "simulated_data": outcome.options.simulated_data,
        "private": False,
    }


def model_files(outcome: Outcome) -> dict[str, ModelFile]:
    sites = [site.name for site in outcome.population.folds[0]]
    files, start = {}, outcome.start
    for arm, models in outcome.models.items():
        own = {f"{arm}-{number}": [site] for number, site in enumerate(sites, 1)}
        for (name, users), fitted in zip((own if arm in OWN_ARMS else {arm: sites}).items(), models, strict=False):
            card = Card(
                task=outcome.study.task,
                arm=name,
                study=outcome.study,
                settings=fitted.settings.model_dump(mode="json"),
                sites=tuple(users if arm == "alone" else sites),
                privacy=Privacy(private=False, statement=NOT_PRIVATE),
                scores=_values(mean_scores([outcome.scored[arm][site][0] for site in users])),
                simulated=outcome.options.simulated_data,
                generated=outcome.options.data is None and (start is None or start.file.card.generated),
                started_from=start.origin if start else None,
            )
            files[name] = ModelFile(card, fitted.model)
    return files


def summary(outcome: Outcome) -> str:
    decimals = outcome.metric.decimals
    lines = [f"{titled(outcome.metric)}, with 95% intervals" + " (simulated data)" * outcome.options.simulated_data]
    for arm in outcome.scores:
        one = outcome.estimate(arm)
        lines.append(f"  {arm:<10} {one.value:.{decimals}f}  ({one.low:.{decimals}f} to {one.high:.{decimals}f})")
    return "\n".join(lines)


def _values(scores: Scores) -> dict[str, float]:
    return {name: score.value for name, score in scores.items()}
