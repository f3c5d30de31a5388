"""Takes a study through its training and its scoring, and keeps what each has made in the study's folder.

Whatever is kept is never computed again. Where two processes compute the same, the first to finish decides.
"""

import json
import secrets
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict, field_validator

from rtfed.federation.settling import settled_by
from rtfed.files import private_folder, write_whole
from rtfed.report.folder import MODEL_FILE
from rtfed.schema.documents import Document
from rtfed.schema.scores import Score
from rtfed.schema.stored import read_stored, write_stored
from rtfed.studies.counting import Count
from rtfed.studies.model_file import load_model
from rtfed.studies.starting import Start, with_start
from rtfed_server.federation import GridFederation
from rtfed_server.remaking import can_be_remade, remade
from rtfed_server.replay import Replay
from rtfed_server.results import Made, fit_only, main_score, model_file, scored, write_results
from rtfed_server.study_folder import StudyFolder

SEED = 0
"""Of `fit`'s own randomness, which is public. The noise is drawn at the sites."""
_NOTES, _COHORT = "notes.json", "cohort.rtfed"


class _Trained(Document):
    format: Literal[1] = 1
    rounds: int
    generator: str
    """The state of the federation's `rng`, as JSON."""


class _Scored(Document):
    model_config = ConfigDict(allow_inf_nan=True, ser_json_inf_nan="constants")

    format: Literal[1, 2] = 2
    scores: dict[str, Score]
    cut_short: bool
    remade: bool = False

    @field_validator("scores", mode="before")
    @classmethod
    def _from_format_1(cls, scores: dict[str, Any]) -> dict[str, Any]:
        """It listed each score's value, weight and noise."""
        return {name: Score(*score) if isinstance(score, list) else score for name, score in scores.items()}


def start_of(folder: StudyFolder) -> Start | None:
    study = folder.terms.study
    return with_start(study, folder.start_file if study.start_from else None)[1]


def make(
    folder: StudyFolder, rounds: Replay, start: Start | None, on_count: Callable[[Count], None] | None = None
) -> None:
    if can_be_remade(rounds.journal):
        keep_made(folder, remade(rounds.journal, SEED), start)
        return
    study = folder.terms.study
    federation = GridFederation(folder.terms, rounds, SEED, start.file.model if start else None)
    trained = Made(federation.start, {})
    if not study.evaluate_only:
        if not folder.trained.exists():
            with settled_by(rounds.settle):
                fitted = fit_only(study, federation, on_count)
            notes = _Trained(rounds=federation.round, generator=json.dumps(federation.rng.bit_generator.state))
            _keep(folder, folder.trained, fitted, start, notes)
        notes, trained = read_stored(_Trained, folder.trained / _NOTES), trained_model(folder)
        federation.round, federation.rng.bit_generator.state = notes.rounds, json.loads(notes.generator)
    keep_made(folder, scored(study, trained, federation), start)


def trained_model(folder: StudyFolder) -> Made:
    file = load_model(folder.trained / MODEL_FILE)
    return Made(file.model, {}, patients=file.card.patients, patients_noise_sd=file.card.patients_noise_sd)


def keep_made(folder: StudyFolder, made: Made, start: Start | None) -> None:
    notes = _Scored(scores=dict(made.scores), cut_short=made.cut_short, remade=made.remade)
    _keep(folder, folder.made, made, start, notes)


def score_in_words(folder: StudyFolder) -> str:
    """Of a study that is made. Empty if it asks for no scores."""
    notes = read_stored(_Scored, folder.made / _NOTES)
    if notes.cut_short:
        return "The study was stopped after its training was complete, so the model has no scores."
    return main_score(folder.terms.study, notes.scores)


def write_made(folder: StudyFolder, out: Path) -> tuple[Made, Path]:
    """Writes the results of a study that is made. Returns them, and the report's path."""
    study, start, notes = folder.terms.study, start_of(folder), read_stored(_Scored, folder.made / _NOTES)
    file = start.file if start and study.evaluate_only else load_model(folder.made / MODEL_FILE)
    cohort = load_model(folder.made / _COHORT).model if (folder.made / _COHORT).exists() else None
    counted = file.card.patients, file.card.patients_noise_sd
    made = Made(file.model, notes.scores, notes.cut_short, *counted, cohort, notes.remade)
    return made, write_results(study, folder.sites, made, start, out)


def _keep(folder: StudyFolder, place: Path, made: Made, start: Start | None, notes: Document) -> None:
    draft, study = private_folder(place.with_name(f".{place.name}.{secrets.token_hex(4)}")), folder.terms.study
    try:
        if not study.evaluate_only:
            write_whole(draft / MODEL_FILE, model_file(study, folder.sites, made, start).to_bytes(), mode=0o600)
        if made.cohort is not None:
            described = model_file(study, folder.sites, Made(made.cohort, {}), start)
            write_whole(draft / _COHORT, described.to_bytes(), mode=0o600)
        write_stored(draft / _NOTES, notes)
        draft.rename(place)
    except OSError:
        if not place.exists():
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
