"""Finds the study that a `rtfed study run` goes on with, or begins one."""

import secrets
from contextlib import AbstractContextManager, ExitStack, closing
from pathlib import Path

from rtfed.errors import InputError
from rtfed.files import private_folder
from rtfed.listing import SHORT_ID
from rtfed.locks import in_turn
from rtfed.report.folder import METRICS_FILE, MODEL_FILE, claim
from rtfed.schema.documents import validated
from rtfed.schema.study import Study
from rtfed.studies.registry import budget_of, load_study, load_task, refuse_demo_settings
from rtfed.studies.starting import Start, with_start
from rtfed.studies.zeros import refuse_possible_zeros
from rtfed.wire.messages import Terms
from rtfed_server.home import ServerHome
from rtfed_server.journal import Journal, each_journal, study_folder, study_ids
from rtfed_server.study_folder import Manifest, StudyFolder


def real_study(source: str | Path, model: Path | None) -> tuple[Study, Start | None]:
    """A study as it would be offered to real sites, with the model that it starts from or evaluates."""
    return for_real_sites(load_study(source), model)


def for_real_sites(study: Study, model: Path | None) -> tuple[Study, Start | None]:
    study, start = with_start(study, model)
    refuse_demo_settings(study)
    refuse_possible_zeros(study)
    return study, start


def open_study(home: ServerHome, study: Study, out: Path, *, to_run: bool = False) -> Journal:
    """The journal to go on with. Running the same command again never starts a second study.

    With `to_run` nobody else can run the study until the journal is closed, so of two commands one changes nothing.
    """
    out = out.resolve()
    with _in_turn(home), ExitStack() as on_failure:
        begun = _begun(home, study, out)
        journal = on_failure.enter_context(
            closing(Journal(begun) if begun else _new(home, terms_for(home, study), out))
        )
        if to_run or journal.out != out:
            journal.become_sole_run()
        if journal.out != out:
            claim_for(journal.files, out)
            journal.move_to(out)
        on_failure.pop_all()
        return journal


def begin_study(home: ServerHome, study: Study, start: Start | None) -> StudyFolder:
    """Enters a study whose results go into the home. If the same is still open, that is the one, and stays as it is."""
    with _in_turn(home):
        terms = terms_for(home, study)
        begun = (study_folder(home.studies_folder, known) for known in study_ids(home.studies_folder))
        same = (one for one in begun if (one.terms.study, one.terms.roster) == (terms.study, terms.roster))
        if (folder := next((one for one in same if one.ending is None), None)) is None:
            with closing(_new(home, terms, private_folder(home.results_folder).resolve() / terms.id)) as journal:
                folder = journal.files
        if start:
            folder.keep_start(start.path)
        return folder


def _in_turn(home: ServerHome) -> AbstractContextManager[None]:
    return in_turn(home.folder / "studies.lock", "another `rtfed study run`")


def claim_for(folder: StudyFolder, out: Path) -> None:
    """Refuses a folder with results, unless they are this study's own."""
    model = out / MODEL_FILE
    if not (folder.is_made and model.is_file() and model.read_bytes() == folder.model()):
        _claim(folder.terms.study, out)


def awaiting_model(home: ServerHome, folder: StudyFolder) -> dict[str, str]:
    """The sites that can still get the study's model and have not, each with its reason if it has given one."""
    enrolled = {site.member.name.lower() for site in home.roster.enrolled()}
    return {site: note for site, note in folder.undelivered().items() if site.lower() in enrolled}


def _begun(home: ServerHome, study: Study, out: Path) -> Path | None:
    """The study's latest run with this `out`; else one that has had it; else one whose results someone lacks."""
    found = []
    for journal in each_journal(home.studies_folder):
        stage = journal.stage
        if stage == "stopped":
            continue
        if journal.terms.study != study.among(len(journal.terms.roster)):
            if journal.out == out:
                remedy = "choose another --out" if stage == "finished" else "choose another --out, or stop that one"
                raise InputError(
                    f"{out} belongs to study {journal.terms.id[:SHORT_ID]}, which differs from this one."
                    f" Any change makes a new study: {remedy}."
                )
            continue
        is_lost = not (journal.out / METRICS_FILE).exists()
        is_open = stage != "finished" or is_lost or bool(awaiting_model(home, journal.files))
        if is_open or out in journal.outs:
            found.append((journal.out == out, out in journal.outs, journal.created, journal.files.path))
    return max(found)[-1] if found else None


def _new(home: ServerHome, terms: Terms, out: Path) -> Journal:
    budget = budget_of(terms.study)
    _claim(terms.study, out)
    manifest = Manifest(terms=terms, reply_bytes=8 * max(item.release.size for item in budget.allowances.values()))
    return Journal.create(home.studies_folder, manifest, out, budget.most_rounds)


def _claim(study: Study, out: Path) -> None:
    if (out / MODEL_FILE).exists() and not (out / METRICS_FILE).exists():
        raise InputError(f"{out} holds a model, which this would overwrite. Choose another --out.")
    claim(out, files=("tables/scores.csv", *load_task(study.task).study_files))


def terms_for(home: ServerHome, study: Study) -> Terms:
    """What the sites that are enrolled now would be offered."""
    home.revocations.reconcile()
    enrolled = {site.member.name: site.member for site in home.roster.enrolled()}
    if missing := [name for name in study.sites if name not in enrolled]:
        raise InputError(f"The study names sites that are not enrolled: {', '.join(missing)}. See: rtfed server sites")
    if not enrolled:
        raise InputError("No site is enrolled. Invite one with: rtfed server invite SITE --out FILE")
    roster = [enrolled[name] for name in sorted(study.sites or enrolled)]
    content = {"study": study.among(len(roster)), "roster": roster, "nonce": secrets.token_hex(32)}
    terms = validated(Terms, content, "The study")
    if fault := terms.too_few_sites:
        raise InputError(fault)
    return terms
