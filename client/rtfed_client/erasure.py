"""Takes a patient out of all that a site keeps, and clears away what a process that was killed has left."""

import contextlib
import json
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from rtfed.errors import InputError, RtfedError
from rtfed.events import say
from rtfed.locks import Busy, only_process
from rtfed.privacy.release import Part
from rtfed.report.folder import METRICS_FILE, PAGE_FILE, write_output
from rtfed.schema.patient import Record
from rtfed.studies.cache import FeatureCache, default_cache, empty_cache
from rtfed_client.cohorts import OWN_SETTINGS
from rtfed_client.home import SiteHome
from rtfed_client.kept_advice import erase_earlier_advice
from rtfed_client.offers import Offered, offer_files
from rtfed_client.receiver.inbox import erase_marked, inboxes, key_of, mark_for_erasure
from rtfed_client.recognition import recognise, search_cohorts
from rtfed_client.residuals import erase_residuals
from rtfed_client.snapshot import delete_drafts, erase_excluded


def exclude(home: SiteHome, patient_id: str) -> int:
    """Returns the number of studies that the patient has been in. It waits for no study's lock."""
    if not patient_id.strip():
        raise InputError("The patient's ID is empty.")
    key = home.pseudonyms.patient(patient_id)
    # The caches first: they need the ID, while any later command can finish the rest from the ledger.
    faults = bar_from_caches(home, [patient_id])
    places: set[Path] = set()
    with _collected(faults):
        places = {place for inbox in inboxes(home.folder) for place in inbox.places_of(key_of(patient_id))}
    _mark_received(home, patient_id, faults)
    recognise(home, [patient_id])
    home.ledger.exclude(key)
    _mark_received(home, patient_id, faults)  # Another command may have finished the first mark too early.
    if (home.folder / OWN_SETTINGS).exists():
        from rtfed_client.mapping import forget_patient

        with _collected(faults):
            forget_patient(home.folder, patient_id)
    search_cohorts(home, again=True)  # An old ledger may know the patient by a spelling that only a cohort shows.
    if faults := [*faults, *sweep(home, drafts=True)]:
        raise RtfedError(
            f"The patient is excluded from all later releases, but not yet erased everywhere. {' '.join(faults)}"
            " Mend that, and run this command again."
        )
    for place in sorted(filter(Path.exists, places)):
        say(f"{place} stays, with files that somebody else has put there or edited. Delete them yourself.")
    return len(home.ledger.studies_of(key))


def tidy(home: SiteHome) -> None:
    """Before a command: finishes what an upgrade or a killed process has left undone, as far as it can."""
    try:
        met, excluded = search_cohorts(home), home.ledger.excluded()
        if barred := [patient_id for patient_id in met if home.pseudonyms.patient(patient_id) in excluded]:
            bar_from_caches(home, barred)
    except Busy:  # The sweep would wait again for each study.
        raise
    except (RtfedError, OSError):  # A command that needs the ledger meets the same error.
        pass
    sweep(home)


def without_excluded(folder: Path, records: Sequence[Record]) -> list[Record]:
    """For a use of a cohort outside any study. A home that has not joined has no exclusions."""
    if not (home := SiteHome(folder)).has_joined:
        return list(records)
    with contextlib.closing(home):
        recognise(home, [record.id for record in records])
        excluded = home.ledger.excluded()
    return [record for record in records if home.pseudonyms.patient(record.id) not in excluded]


def is_excluded(home: SiteHome, patient_id: str) -> bool:
    if not home.has_joined:
        return False
    recognise(home, [patient_id])
    return home.pseudonyms.patient(patient_id) in home.ledger.excluded()


def _mark_received(home: SiteHome, patient_id: str, faults: list[str]) -> None:
    with _collected(faults):
        mark_for_erasure(home.folder, patient_id)


def bar_from_caches(home: SiteHome, patient_ids: Sequence[str]) -> list[str]:
    """Returns what could not be done."""
    faults: list[str] = []
    for folder in {default_cache(), *filter(lambda folder: folder.exists(), home.ledger.caches())}:
        with _collected(faults):
            FeatureCache(folder).bar(patient_ids)
    return faults


def sweep(home: SiteHome, *, drafts: bool = False) -> list[str]:
    """Returns what could not be done. With `drafts`, it also deletes those that a live process is writing."""
    faults: list[str] = []
    with _collected(faults):
        empty_cache(home.folder / "cache")  # A home of format 1 has a cache of its own, which knows no patients.
    with _collected(faults):
        erase_marked(home.folder)
    with _collected(faults):
        erase_earlier_advice(home)
    for folder in (file.parent for file in offer_files(home)):
        with _collected(faults):
            if any(folder.glob("features.sqlite*")) or (folder / "results").exists():
                _sweep_study(home, Offered(home, folder.name), drafts=drafts)
    return faults


def _sweep_study(home: SiteHome, offered: Offered, *, drafts: bool) -> None:
    features = offered.features_file
    if drafts:
        delete_drafts(features)
    with contextlib.suppress(Busy), only_process(offered.lock_file, ""):
        delete_drafts(features)
        if offered.state == "pending":  # Nobody is approving it, so an approval was cut off.
            _delete(offered)
    try:
        if features.exists() and offered.state not in ("rejected", "stopped"):
            erase_excluded(features, home.ledger.excluded)
    except RtfedError:
        if features.exists():  # Else the study has ended meanwhile.
            raise
    if offered.state in ("rejected", "stopped"):
        _delete(offered)
    erase_residuals(offered, home.ledger.excluded())
    withdraw_report(home, offered)


def withdraw_report(home: SiteHome, offered: Offered) -> None:
    """A report shows single held-out patients, so it goes when one is excluded. The scores and the models stay."""
    out = offered.results_folder
    if not (out / METRICS_FILE).exists():
        return
    try:
        metrics = json.loads((out / METRICS_FILE).read_bytes())
        shown = int(metrics["patients"][Part.HELD_OUT])
    except (ValueError, KeyError, TypeError):
        raise RtfedError(f"{out / METRICS_FILE} is damaged. Restore it, or delete its folder.") from None
    if metrics.get("report_withdrawn") or not home.ledger.excludes_one_held_out(offered.terms.id):
        return
    if len(home.ledger.held_out(offered.terms.id) - home.ledger.excluded()) < shown:
        (out / PAGE_FILE).unlink(missing_ok=True)
        for folder in (out / "tables", out / "figures"):
            if folder.exists():
                shutil.rmtree(folder)
        write_output(out / METRICS_FILE, json.dumps(metrics | {"report_withdrawn": True}, indent=2).encode())


def _delete(offered: Offered) -> None:
    for file in offered.folder.glob(f"{offered.features_file.name}*"):
        file.unlink(missing_ok=True)


@contextlib.contextmanager
def _collected(faults: list[str]) -> Iterator[None]:
    """One place that cannot be cleaned does not keep the others from it."""
    try:
        yield
    except (RtfedError, OSError) as error:
        faults.append(str(error))
