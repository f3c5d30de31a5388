"""Ends a study early, and makes of it what can be made without asking the sites anything."""

import sys
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from rtfed.errors import InputError, RtfedError
from rtfed.events import say
from rtfed.federation.settling import settled_by
from rtfed.listing import SHORT_ID
from rtfed.schema.study import Study
from rtfed.studies.registry import load_task
from rtfed.wire.messages import Packet, Request
from rtfed_server.federation import GridFederation
from rtfed_server.journal import Journal
from rtfed_server.making import SEED, keep_made, make, start_of, trained_model
from rtfed_server.replay import Replay, Unanswered
from rtfed_server.results import fit_only, model_file
from rtfed_server.rounds import Sums
from rtfed_server.study_folder import StudyFolder

FIRST_CHECKPOINT = 2
"""The round from which a study has one."""


class _Padded(Replay):
    """With zeros after the journal's totals: to a training, rounds in which the sites have nothing to add."""

    def sums(self, packet: Packet[Request], size: int, *, by_site: bool) -> Sums:
        try:
            return super().sums(packet, size, by_site=by_site)
        except Unanswered:
            return self.zeros(size, by_site=by_site)


def stop(folder: StudyFolder) -> None:
    """No site is handed a request from the first line on. The server then brings each the model, or the stop."""
    folder.ask_to_stop()
    try:
        salvage(folder)
    except Exception as error:  # Whatever is wrong with a study, it can be stopped.
        say(str(error) if isinstance(error, RtfedError | OSError) else repr(error))
        if not folder.is_made:
            say(f"If it had trained, get its model with: rtfed study results {folder.id[:SHORT_ID]} --out DIR")
    folder.end()


def salvage(folder: StudyFolder) -> None:
    """Makes the study if its training is complete: with its scores if they are too, and else without."""
    if folder.is_made:
        return
    try:
        with closing(Journal(folder.path)) as journal, suppress(Unanswered):
            if journal.round:
                make(folder, Replay(journal), start_of(folder))
    finally:
        if folder.trained.exists() and not folder.is_made:
            keep_made(folder, replace(trained_model(folder), cut_short=True), start_of(folder))


def has_checkpoints(study: Study) -> bool:
    return not study.evaluate_only and load_task(study.task).starts_from_a_model


def write_checkpoint(journal: Journal, out: Path) -> None:
    """The model as far as the study came, for another study to start from."""
    folder, study = journal.files, journal.terms.study
    if not has_checkpoints(study):
        raise InputError(f'This study of "{study.task}" has no checkpoint that another study could start from.')
    if journal.round < FIRST_CHECKPOINT:
        raise InputError("The study has not begun to train.")
    if out.exists():
        raise InputError(f"{out} exists already. Choose another --out.")
    start, rounds = start_of(folder), _Padded(journal)
    if folder.trained.exists():
        made = trained_model(folder)
    else:
        with settled_by(rounds.settle):
            made = fit_only(study, GridFederation(journal.terms, rounds, SEED, start.file.model if start else None))
    model_file(study, folder.sites, made, start, "checkpoint").save(out)


if __name__ == "__main__":  # As the server calls it.
    stop(StudyFolder(Path(sys.argv[1])))
