"""A site's own report of a finished study. It never enters the gate, and is not private."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rtfed.errors import InputError
from rtfed.events import say
from rtfed.federation.local import LocalFederation
from rtfed.federation.task import Fitted, Results
from rtfed.files import private_folder
from rtfed.privacy.release import ALL_PARTS, AnyPart, Part
from rtfed.report.arms import comparison, metrics_json
from rtfed.report.cells import FEWEST
from rtfed.report.files import as_csv
from rtfed.report.folder import METRICS_FILE, MODEL_FILE, PAGE_FILE, claim, copy_outputs, write_output
from rtfed.report.page import Block, Heading, Notice, Page, Text
from rtfed.schema.card import Evidence, Privacy
from rtfed.schema.scores import Estimate, values_of
from rtfed.studies.bootstrap import Bootstrap, Scored, estimate, mean_draws
from rtfed.studies.evidence import evidence_of
from rtfed.studies.model_file import ModelFile, load_model
from rtfed.studies.registry import changed, load_task, settings_of
from rtfed_client.erasure import withdraw_report
from rtfed_client.home import SiteHome
from rtfed_client.offers import Offered
from rtfed_client.residuals import (
    PatientResidual,
    delete_page,
    erase_residuals,
    outliers_among,
    residuals_of,
    store_residuals,
)
from rtfed_client.residuals_page import HEADERS, RESIDUALS_CSV, as_row, residuals_page
from rtfed_client.signoffs import Commissioning
from rtfed_client.snapshot import read_snapshot

NOT_PRIVATE = "Not private: it comes from this site's own patients, with no noise. Keep it inside the hospital."
_PAGE_NOT_PRIVATE = (
    "Not private: this page holds exact figures of this site's own patients. Keep it inside the hospital. What it shows"
    " of all sites together carries the study's noise."
)
_FEW_PATIENTS = 20


@dataclass(frozen=True)
class SiteResults:
    report: Path
    metric: str
    estimates: dict[str, Estimate]
    """By arm. There are none if the site kept no patients for the study, or too few. Under five, the ends are NaN."""
    models: dict[str, Path] = field(default_factory=dict)
    """By arm: the files that can be signed off."""
    residuals: list[PatientResidual] = field(default_factory=list)
    """There are none for a task that predicts nothing, or if an earlier rtfed made the results."""
    residuals_report: Path | None = None


def site_results(home: SiteHome, offered: Offered, copy_to: Path | None = None) -> SiteResults:
    """Once the results are made, the study's copy of the features is deleted."""
    state, out = offered.state, offered.results_folder
    if state != "finished" and not offered.model_file.exists():
        raise InputError(f"This study is {state}, so it has no results.")
    private_folder(out)
    if state == "finished" and offered.features_file.exists():
        excluded = None
        while excluded != (excluded := home.ledger.excluded()):  # An exclusion that comes meanwhile holds too.
            _write(home, offered, out, excluded)
        offered.features_file.unlink(missing_ok=True)
    withdraw_report(home, offered)
    if not (out / PAGE_FILE).exists():
        _write_without_patients(home, offered, out)
    residuals = _show_residuals(home, offered)
    if copy_to is not None and copy_to.resolve() != out.resolve():
        ours, theirs = out / METRICS_FILE, copy_to / METRICS_FILE
        if not (ours.exists() and theirs.exists() and ours.read_bytes() == theirs.read_bytes()):
            claim(copy_to)
        copy_outputs(out, copy_to)
        out = copy_to
    return replace(results_in(offered, out), residuals=residuals)


def results_in(offered: Offered, out: Path) -> SiteResults:
    """As `site_results` has left them there, without the residuals themselves. An exclusion may have deleted a page."""
    page = out / offered.residuals_folder.name / PAGE_FILE
    has_page = (offered.residuals_folder / PAGE_FILE).exists()
    return replace(_stored_results(out), models=_model_files(offered, out), residuals_report=page if has_page else None)


def _show_residuals(home: SiteHome, offered: Offered) -> list[PatientResidual]:
    """Writes their page anew, without those who have been excluded, even meanwhile."""
    study, folder = offered.terms.study, offered.residuals_folder
    excluded, residuals = None, []
    while excluded != (excluded := home.ledger.excluded()):
        erase_residuals(offered, excluded)
        delete_page(offered)
        if residuals := residuals_of(home, offered):
            page = residuals_page(f"{study.title or study.task}, at {home.membership.name}", residuals, study.arm)
            write_output(private_folder(folder) / RESIDUALS_CSV, as_csv(HEADERS, [*map(as_row, residuals)]))
            page.write(folder)
    return residuals


def _model_files(offered: Offered, out: Path) -> dict[str, Path]:
    study = offered.terms.study
    shared = offered.start_file if study.evaluate_only else out / MODEL_FILE
    files = {study.arm: shared} | {arm: out / "models" / f"{arm}.rtfed" for arm in ("alone", "adapted")}
    return {arm: file for arm, file in files.items() if file.exists()}


def commissioning_of(home: SiteHome, file: ModelFile) -> tuple[Commissioning | None, Estimate | None]:
    """From the latest results that have a model with these weights and this study, which says how they are used.

    With it comes the bootstrap's interval, as those results show it. A card's standard error gives another.
    """
    for path in _latest_results(home):
        offered = Offered(home, path.parent.parent.name)
        for arm, stored in _model_files(offered, offered.results_folder).items():
            model = load_model(stored)
            if (model.weights_sha256, model.card.study) == (file.weights_sha256, file.card.study):
                residuals = [one for one in residuals_of(home, offered, named=False) if one.arm == arm]
                here = Commissioning(
                    study=offered.terms.id,
                    held_out=json.loads(path.read_bytes())["patients"][Part.HELD_OUT],
                    evidence=evidence_here(home, file) if arm == offered.terms.study.arm else model.card.evidence,
                    patients_with_residuals=len({residual.id for residual in residuals}),
                    outliers=len(outliers_among(residuals, arm)),
                )
                return here, _stored_results(offered.results_folder).estimates.get(arm)
    return None, None


def _latest_results(home: SiteHome) -> list[Path]:
    return sorted(home.studies_folder.glob(f"*/results/{METRICS_FILE}"), key=os.path.getmtime, reverse=True)


def evidence_here(home: SiteHome, file: ModelFile) -> Evidence | None:
    """How a shared model scored on this site's held-out patients, in the latest results that have it."""
    weights = file.weights_sha256
    for path in _latest_results(home):
        with suppress(ValueError, KeyError, TypeError):  # `results` names a file that is damaged.
            return Evidence.model_validate(json.loads(path.read_bytes())["evidence"][weights])
    return None


def _stored_results(folder: Path) -> SiteResults:
    if not (folder / METRICS_FILE).exists():
        return SiteResults(folder / PAGE_FILE, "", {})
    metrics = json.loads((folder / METRICS_FILE).read_bytes())
    estimates = {arm: Estimate(metrics["arms"][arm], *ends) for arm, ends in metrics["intervals"].items()}
    if not estimates and 0 < metrics["patients"][Part.HELD_OUT] < FEWEST:
        estimates = {arm: Estimate(value, math.nan, math.nan) for arm, value in metrics["arms"].items()}
    return SiteResults(folder / PAGE_FILE, metrics["metric"], estimates)


def _write_without_patients(home: SiteHome, offered: Offered, out: Path) -> None:
    study = offered.terms.study
    blocks: list[Block]
    if (out / METRICS_FILE).exists():
        blocks = [Notice(NOT_PRIVATE), Text("The full report is gone. It is deleted when a patient in it is excluded.")]
        if estimates := _stored_results(out).estimates:
            blocks += comparison(load_task(study.task).metric(settings_of(study)), estimates)
    else:
        _shared_model(offered).save(out / MODEL_FILE)
        blocks = [
            Text(f"The shared model is {MODEL_FILE}. This site had closed the study, and kept no patients for it.")
        ]
    Page(f"{study.title or study.task}, at {home.membership.name}", blocks).write(out)


def _shared_model(offered: Offered) -> ModelFile:
    """This site's patients are in it, whatever the coordinator has put on its card."""
    return load_model(offered.model_file).with_card(generated=False)


def _write(home: SiteHome, offered: Offered, out: Path, excluded: set[str]) -> None:
    study, name = offered.terms.study, home.membership.name
    task = load_task(study.task)
    patients = [
        patient for patient in read_snapshot(offered.features_file, task.features_type) if patient.key not in excluded
    ]
    parts = {part: [patient.features for patient in patients if patient.part == part] for part in ALL_PARTS}
    patients = [patient for patient in patients if isinstance(patient.part, Part)]
    scored_on = {
        patient.key: patient.features for patient in patients if task.describes or patient.part == Part.HELD_OUT
    }
    if study.evaluate_only:
        shared = load_model(offered.start_file)
    else:
        shared = _shared_model(offered)
        shared.save(out / MODEL_FILE)
    models, bootstrap = _arms(offered, shared, parts, name), Bootstrap(scored_on, 0)
    store_residuals(offered, task, models, patients)
    scored = {arm: bootstrap.score(task, fitted, scored_on) for arm, fitted in models.items()} if scored_on else {}
    scores = {arm: result.scores for arm, result in scored.items()}
    metric, sizes = task.metric(settings_of(study)), {part: len(parts[part]) for part in Part}
    own = len(patients) if task.trains_on_all(settings_of(study)) else sizes[Part.TRAINING]
    for arm in models.keys() & {"alone", "adapted"}:
        ModelFile(shared.card, models[arm].model).with_card(
            arm=arm,
            settings=models[arm].settings.model_dump(mode="json"),
            sites=(name,) if arm == "alone" else shared.card.sites,
            privacy=Privacy(private=False, statement=NOT_PRIVATE),
            scores=values_of(scores.get(arm, {})),
            evidence=evidence_of(metric, scores.get(arm, {})),
            patients=own if arm == "alone" else shared.card.patients,
            patients_noise_sd=0.0 if arm == "alone" else shared.card.patients_noise_sd,
        ).save(out / "models" / f"{arm}.rtfed")
    estimates = {} if task.describes else _estimates(scored, metric.name)
    if len(scored_on) < FEWEST:
        estimates = {arm: Estimate(value, math.nan, math.nan) for arm, (value, _, _) in estimates.items()}
    intervals = {arm: interval for arm, interval in estimates.items() if math.isfinite(interval.low)}
    here = None if task.describes else evidence_of(metric, scores.get(study.arm, {}))
    evidence = {shared.weights_sha256: here.model_dump()} if here else {}
    metrics = metrics_json(
        metric, scores, intervals, patients=sizes, evidence=evidence, simulation=False, private=False
    )
    write_output(out / METRICS_FILE, metrics)
    sites = [site.name for site in offered.terms.roster]
    counts = f"{sizes[Part.TRAINING]} training and {sizes[Part.HELD_OUT]} held-out patients"
    blocks: list[Block] = [
        Notice(_PAGE_NOT_PRIVATE if study.private else NOT_PRIVATE),
        *map(Notice, task.caveats(settings_of(study))),
        Text(f"{name} took part with {counts}. Sites: {', '.join(sites)}."),
    ]
    if not task.describes:
        blocks.append(Heading("On this site's held-out patients"))
        if estimates and (count := len(scored_on)) < _FEW_PATIENTS:
            doubt = "the intervals are too narrow" if intervals else "the scores have no intervals"
            blocks.append(Notice(f"With {count} patients {doubt}. Do not choose a model by them."))
        too_few = Text(f"They are too few, or too alike, to give the {metric.label}.")
        blocks += comparison(metric, estimates) if estimates else [too_few]
    if estimates or (task.describes and scored):
        exact, local = settings_of(changed(study, privacy="none")), LocalFederation({name: parts})
        cohort = task.cohort_of(shared.model, local, exact) if study.evaluate_only else None
        held_out = list(scored_on.values())
        blocks += task.report(Results(scores, models, held_out, study=study, sites=sites, at_site=name, cohort=cohort))
    Page(f"{study.title or study.task}, at {name}", blocks).write(out)


def _arms(
    offered: Offered, shared: ModelFile, parts: Mapping[AnyPart, Sequence[object]], name: str
) -> dict[str, Fitted[Any, Any]]:
    study = offered.terms.study
    task, exact = load_task(study.task), settings_of(changed(study, privacy="none"))
    start = load_model(offered.start_file).model if study.start_from else None
    can_train = not study.evaluate_only and (
        any(parts[part] for part in Part) if task.describes else parts[Part.TRAINING]
    )
    local_arms = {"alone", "adapted"} & set(task.arms) if can_train else set()
    models = {}
    if local_arms:
        say("Training: alone")
        alone = task.alone(LocalFederation({name: parts}, start=start), exact)
    if "alone" in local_arms:
        models["alone"] = Fitted(alone, exact)
    models[study.arm] = Fitted(shared.model, settings_of(study))
    if "adapted" in local_arms:
        say("Training: adapted")
        adapted = task.adapted(shared.model, alone, LocalFederation({name: parts}, start=start), exact)
        models["adapted"] = Fitted(adapted, exact)
    return models


def _estimates(scored: Mapping[str, Scored], metric: str) -> dict[str, Estimate]:
    found = {
        arm: estimate(result.scores[metric].value, mean_draws([result]))
        for arm, result in scored.items()
        if metric in result.scores
    }
    return {arm: interval for arm, interval in found.items() if math.isfinite(interval.low)}
