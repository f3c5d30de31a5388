"""What a report says of how well a model predicts."""

import math
from collections.abc import Mapping

from rtfed.federation.task import Results, S
from rtfed.privacy.release import F
from rtfed.report.files import Cell
from rtfed.report.page import Block, Heading, Table, Text
from rtfed.schema.scores import Metric, Score, around
from rtfed.tabular.models import Model, scores_of
from rtfed.tabular.settings import EndpointSettings

_BOUNDS = {"observed_over_expected": (0, math.inf), "calibration_slope": (-math.inf, math.inf)}
"""The other scores that have intervals lie within 0 to 1."""
_ON_ALL = (
    "A linear or hazard model that was not chosen from several is scored on all patients: the held-out ones as they"
    " are, and each training patient as if left out of the fit, which corrects for optimism. Other models, and an"
    " evaluation, have only the held-out patients."
)


def score_blocks(
    results: Results[S, F, Model], settings: EndpointSettings, figures: Mapping[str, tuple[str, int]]
) -> list[Block]:
    """`figures` gives each score's label and decimals, the metric first. Averaged scores have no interval here."""
    single = not results.held_out
    rows: list[list[Cell]] = []
    for index, endpoint in enumerate(settings.endpoints):
        by_arm = [scores_of(scores, settings, index) for scores in results.scores.values()]
        for name, (label, decimals) in figures.items():
            texts = [_score_text(scores.get(name), decimals, interval=single, name=name) for scores in by_arm]
            if any(texts):
                rows.append([endpoint.name, endpoint.event, label, *texts])
    blocks: list[Block] = [Heading("How well it predicts" if single else "On held-out patients")]
    if not rows:
        return [*blocks, Text("The patients are too few for any score, or it is lost in the noise.")]
    if single:
        blocks.append(
            Text(f"{_ON_ALL} In brackets are 95% intervals, for the chance in the patients and in any noise.")
        )
    blocks.append(Table("models", ["Model", "Endpoint", "Score", *results.scores], rows))
    metric, (label, decimals) = next(iter(figures.items()))
    arm, model, _ = results.shown()
    by_model = [scores_of(results.scores[arm], settings, index) for index in range(len(settings.endpoints))]
    by_centre = [
        [site, *(_score_text(scores.get(f"{metric} at {site}"), decimals) for scores in by_model)]
        for site in model.centre_names
    ]
    if any(any(row[1:]) for row in by_centre):
        headers = ["Centre", *(f"{label}, {endpoint.name}" for endpoint in settings.endpoints)]
        blocks.append(Table("scores-by-centre", headers, by_centre))
    return blocks


def left_out_blocks(model: Model, settings: EndpointSettings, metric: Metric) -> list[Block]:
    if not model.left_out_scores.size:
        return []
    rows: list[list[Cell]] = [
        [endpoint.name, site, *around(value, error, 0, 1)]
        for endpoint, scores in zip(settings.endpoints, model.left_out_scores, strict=True)
        for site, (value, error) in zip(model.centre_names, scores, strict=False)
    ]
    done, sites = model.left_out_scores.shape[1], len(model.centre_names)
    some = f" leave_one_site_out allows for only {done} of the {sites} sites." if done < sites else ""
    return [
        Heading("Leaving one site out"),
        Text(f"Each site's patients, all of them, score a model that was fitted at the other sites.{some}"),
        Table("left-out-sites", ["Model", "Site", metric.label, "95% from", "to"], rows, metric.decimals),
    ]


def _score_text(score: Score | None, decimals: int, *, interval: bool = True, name: str = "") -> Cell:
    if score is None:
        return None
    if score.error is None or not interval:
        return f"{score.value:.{decimals}f}"
    estimate = around(score.value, score.error, *_BOUNDS.get(name, (0, 1)))
    return "{0:.{3}f} ({1:.{3}f} to {2:.{3}f})".format(*estimate, decimals)
