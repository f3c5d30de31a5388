"""What a report says of how well a model predicts."""

from collections.abc import Mapping

from rtfed.federation.task import Results, S
from rtfed.learners.validation import at_a_site
from rtfed.privacy.release import F
from rtfed.report import cells
from rtfed.report.files import Cell
from rtfed.report.page import Block, Heading, Table, Text
from rtfed.schema.scores import Metric, Score, Scores
from rtfed.scores.calibration import INTERCEPT, RATIO, SLOPE
from rtfed.scores.scales import interval_of
from rtfed.tabular import left_out
from rtfed.tabular.models import Model, scores_of
from rtfed.tabular.pages import shown_arms
from rtfed.tabular.settings import EndpointSettings
from rtfed.tabular.site_pages import site_blocks

_ON_ALL = (
    "A linear or hazard model that was not chosen from several is scored on all patients: the held-out ones as they"
    " are, and each training patient as if left out of the fit, which corrects for optimism. Other models have only"
    " the held-out patients."
)
_EXTERNAL = "Nothing was fitted to these patients, so this is an external validation on all of them."
_UNFITTED = "Nothing was fitted in this study, and all its patients were scored."
_MEANINGS = {
    SLOPE: "A calibration slope below 1 says that the predicted risks are too extreme, and above 1 too cautious.",
    RATIO: "Observed over expected events above 1 say that the risks are too low overall.",
    INTERCEPT: "So does a calibration intercept above 0.",
}
_IN_DEVELOPMENT = (
    "A model's overall level is fitted to patients from these same sites. Without noise it is therefore right by"
    " construction, but for chance; with noise, a wrong level here is a real fault of the fit. A right one is no"
    " evidence of calibration elsewhere: for that, leave each site out in turn or validate the model at other sites."
)
_OVERFITTING = "The slope does show whether the model is overfitted."


def is_external(results: Results[S, F, Model], index: int) -> bool:
    """Whether this model owes nothing to the study's patients: it is under evaluation, or is a published equation."""
    return results.evaluation or results.shown()[1].footing_of(index).step == 0


def rests_on_too_few(results: Results[S, F, Model], scores: Scores) -> bool:
    """Whether one model's exact scores of patients at hand are of fewer than five, or of so few with an outcome."""
    if not results.held_out:
        return False  # The sums that a study reports are thinned already.
    counts = [float(len(results.held_out))]
    if "events" in scores and "patients" in scores:  # Their means over sites and folds, and the number of those.
        patients, events = (scores[name].value * scores[name].weight for name in ("patients", "events"))
        # Simulated sites all score the same patients, while a real centre has at most half of them on average.
        copies = len(results.sites) if results.comparison and scores["patients"].value > 0.75 * counts[0] else 1
        counts = [events / copies, (patients - events) / copies]
    return cells.too_few(min(counts))


def score_blocks(
    results: Results[S, F, Model], settings: EndpointSettings, figures: Mapping[str, tuple[str, int]]
) -> list[Block]:
    """`figures` gives each score's label and decimals, the metric first. Averaged scores have no interval here."""
    single, shown = not results.held_out, set()
    metric, (metric_label, _) = next(iter(figures.items()))
    rows: list[list[Cell]] = []
    for index, endpoint in enumerate(settings.endpoints):
        by_arm = [scores_of(scores, settings, index) for scores in results.scores.values()]
        by_arm = [{} if rests_on_too_few(results, scores) else scores for scores in by_arm]
        for name, (label, decimals) in figures.items():
            texts = [_text(name, scores.get(name), decimals, interval=single or name in _MEANINGS) for scores in by_arm]
            if any(texts):
                shown.add(name)
            if any(texts) or (name in _MEANINGS and any(metric in scores for scores in by_arm)):
                rows.append([endpoint.name, endpoint.event, label, *texts])
    blocks: list[Block] = [Heading("How well it predicts" if single else "On held-out patients")]
    if not rows:
        return [*blocks, Text("The patients are too few for any score, or it is lost in the noise.")]
    external = [is_external(results, index) for index in range(len(settings.endpoints))]
    if single:
        unfitted = _UNFITTED if results.doubt_of_externality else _EXTERNAL
        whom = unfitted if all(external) else _ON_ALL
        blocks.append(Text(f"{whom} In brackets are 95% intervals, for the chance in the patients and in any noise."))
    blocks.append(Table("models", ["Model", "Endpoint", "Score", *results.scores], rows))
    notes = [meaning for name, meaning in _MEANINGS.items() if name in shown and (name != INTERCEPT or RATIO in shown)]
    if RATIO in shown and not all(external):
        notes += [_IN_DEVELOPMENT, _OVERFITTING] if SLOPE in shown else [_IN_DEVELOPMENT]
    if any(None in row for row in rows):
        lost = "is lost in the noise" if single and settings.noisy else "these patients cannot give"
        notes.append(
            f"A dash marks a figure that {lost}. A slope needs five patients with the event, and risks that differ."
        )
    blocks += [Text(" ".join(notes))] if notes else []
    if results.evaluation:
        return [*blocks, *_evaluated_by_site(results, settings, metric, metric_label)]
    return [*blocks, *_held_out_by_site(results, settings, figures)]


def sites_left_out(results: Results[S, F, Model], settings: EndpointSettings, metric: Metric) -> list[Block]:
    """Of the study's own model and, in a simulation, of the one without noise too. An evaluation leaves no site out."""
    blocks: list[Block] = []
    for number, arm in enumerate([] if results.evaluation else shown_arms(results)):
        blocks += _left_out(results.models[arm].model, settings, metric, arm if number else "")
    return blocks


def _left_out(model: Model, settings: EndpointSettings, metric: Metric, further_arm: str) -> list[Block]:
    if not model.left_out_scores.size:
        return []
    by_model = {
        endpoint.name: left_out.scores_by_site(model, index, metric.name)
        for index, endpoint in enumerate(settings.endpoints)
        if not endpoint.is_fixed
    }
    name = f"left-out-sites-{further_arm}" if further_arm else "left-out-sites"
    found = site_blocks(name, by_model, metric.name, metric.label, noisy=model.noisy)
    if further_arm:
        return [Text(f"The same for the {further_arm} model, which has no noise:"), *found]
    done, sites = model.left_out_scores.shape[1], len(model.centre_names)
    some = f" leave_one_site_out allows for only {done} of the {sites} sites." if done < sites else ""
    return [
        Heading("Leaving one site out"),
        Text(
            "Does the model carry over to another hospital? In this internal-external validation each site's patients,"
            f" all of them, score a model that was fitted at the other sites.{some}"
        ),
        *found,
    ]


def _at_sites(results: Results[S, F, Model], settings: EndpointSettings, metric: str) -> dict[str, dict[str, Scores]]:
    """By model and site. Empty unless the scores were summed by site."""
    arm, model, _ = results.shown()
    by_model: dict[str, dict[str, Scores]] = {}
    for index, endpoint in enumerate(settings.endpoints):
        scores = scores_of(results.scores[arm], settings, index)
        by_model[endpoint.name] = {
            site: {name: scores[f"{name} at {site}"] for name in at_a_site(metric) if f"{name} at {site}" in scores}
            for site in (results.sites if results.evaluation else model.centre_names)
        }
    return by_model if any(any(by_site.values()) for by_site in by_model.values()) else {}


def _evaluated_by_site(
    results: Results[S, F, Model], settings: EndpointSettings, metric: str, label: str
) -> list[Block]:
    if not (by_model := _at_sites(results, settings, metric)):
        return []
    return [Heading("At each site"), *site_blocks("sites-evaluated", by_model, metric, label, noisy=settings.noisy)]


def _held_out_by_site(
    results: Results[S, F, Model], settings: EndpointSettings, figures: Mapping[str, tuple[str, int]]
) -> list[Block]:
    metric, (label, decimals) = next(iter(figures.items()))
    if not (by_model := _at_sites(results, settings, metric)):
        return []
    rows = [
        [site, *(_text(metric, by_site[site].get(metric), decimals) for by_site in by_model.values())]
        for site in next(iter(by_model.values()))
    ]
    return [Table("scores-by-centre", ["Centre", *(f"{label}, {name}" for name in by_model)], rows)]


def _text(name: str, score: Score | None, decimals: int, *, interval: bool = True) -> Cell:
    if score is None:
        return None
    if score.error is None or not interval:
        return f"{score.value:z.{decimals}f}"
    return "{0:z.{3}f} ({1:z.{3}f} to {2:z.{3}f})".format(*interval_of(name, score), decimals)
