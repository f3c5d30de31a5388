"""All that is known of one study that has been begun."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from rtfed.report.folder import PAGE_FILE
from rtfed.schema.study import Study
from rtfed.studies.registry import task_names
from rtfed_server.control import Presence
from rtfed_server.home import ServerHome
from rtfed_server.journal import Journal
from rtfed_server.making import score_in_words
from rtfed_server.status import StudyStatus, study_status
from rtfed_server.stopping import FIRST_CHECKPOINT, has_checkpoints
from rtfed_server.study_folder import StudyFolder


@dataclass(frozen=True)
class StudyInFull:
    status: StudyStatus
    study: Study
    is_made: bool
    """Whether its training is complete, and its scoring complete or given up."""
    score: str
    """The main one, in words."""
    results: Path | None
    """Their folder in the home, once they have been written there."""
    has_checkpoint: bool


def in_full(home: ServerHome, folder: StudyFolder, presence: Presence | None) -> StudyInFull:
    with closing(Journal(folder.path)) as journal:
        status = study_status(home, journal, presence)
    study, is_made = folder.terms.study, folder.is_made
    is_installed = study.task in task_names()
    return StudyInFull(
        status,
        study,
        is_made,
        score=score_in_words(folder) if is_made and is_installed else "",
        results=kept_results(home, folder),
        has_checkpoint=is_installed and not is_made and status.round >= FIRST_CHECKPOINT and has_checkpoints(study),
    )


def kept_results(home: ServerHome, folder: StudyFolder) -> Path | None:
    kept = home.results_folder / folder.id
    return kept if (kept / PAGE_FILE).exists() else None
