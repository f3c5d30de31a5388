"""Notices a home that was put back from an old backup, and mends its ledger.

With each reply a site signs a receipt, which the coordinator keeps and shows at every connection.
"""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from rtfed.errors import InputError, Refusal, RtfedError
from rtfed.privacy.budget import PrivacyBudget
from rtfed.privacy.release import Part
from rtfed.schema.documents import Document
from rtfed.schema.stored import read_stored, write_stored
from rtfed.wire.messages import Receipt, Terms, open_packet
from rtfed_client.cohorts import added_cohort
from rtfed_client.connection import Connection, Unreachable
from rtfed_client.erasure import sweep
from rtfed_client.home import SiteHome
from rtfed_client.recognition import recognise


class _OldCopy(Document):
    format: Literal[1] = 1
    receipts: tuple[Receipt, ...]


class _Restored(Document):
    """Marks a home whose open studies are closed, and which has yet to see the coordinator's receipts."""

    format: Literal[1] = 1


@dataclass(frozen=True)
class Mended:
    charged: int
    """The studies that went on after the backup."""
    unreachable: str | None
    """Why the coordinator was not heard, if so. The client then charges the rest when it connects."""


def receipt_for(home: SiteHome, terms: Terms, budget: PrivacyBudget) -> Receipt:
    """Before the first round."""
    study = terms.study
    cost = max(budget.cost(part, order=home.ledger.order) for part in Part) if study.private else None
    return Receipt(study=terms.id, round=0, cohort=study.cohort_name, cost=cost)


def own_receipts(home: SiteHome, shown: Iterable[str]) -> list[Receipt]:
    """Those that this site has signed. Nobody else can stop it with one."""
    receipts = []
    for text in shown:
        with contextlib.suppress(Refusal):
            receipts.append(open_packet(bytes.fromhex(text), home.lasting_keys.public_signing).header)
    return receipts


def _later(home: SiteHome, receipts: Iterable[Receipt]) -> list[Receipt]:
    return [
        receipt
        for receipt in receipts
        if not (entry := home.ledger.study(receipt.study)) or entry.round < receipt.round
    ]


def stop_if_behind(home: SiteHome, receipts: Iterable[Receipt]) -> None:
    """The site stays stopped, whatever it is shown afterwards."""
    if later := _later(home, receipts):
        write_stored(home.old_copy_file, _OldCopy(receipts=(*kept_receipts(home), *later)))
        home.ledger.note("", "old copy", f"{len(later)} receipts are later than the ledger")
    home.check_current()


def kept_receipts(home: SiteHome) -> Sequence[Receipt]:
    return read_stored(_OldCopy, home.old_copy_file).receipts if home.old_copy_file.exists() else ()


def close_open_studies(home: SiteHome) -> int:
    """The first half of `restored`, which needs no coordinator. Nothing is refunded. Returns how many there were."""
    write_stored(home.restored_file, _Restored())
    opened = [entry.id for entry in home.ledger.studies() if entry.open]
    for study in opened:  # The ledger first, which may hold studies whose folders the backup lacks.
        home.ledger.settle(study, None)
    sweep(home)
    home.ledger.note("", "restored", f"{len(opened)} studies closed")
    return len(opened)


def charge_what_is_missing(home: SiteHome) -> Mended:
    """The second half of `restored`, by the coordinator's receipts."""
    try:
        with contextlib.closing(Connection(home.membership, home.route)) as connection:
            receipts = own_receipts(home, connection.hello().receipts)
    except Unreachable as fault:
        return Mended(charge_again(home, ()), str(fault))
    charged = charge_again(home, receipts)
    home.restored_file.unlink()
    return Mended(charged, None)


def charge_again(home: SiteHome, receipts: Iterable[Receipt]) -> int:
    """Charges in full each study that went on after the backup, and returns how many there were."""
    later = _later(home, [*kept_receipts(home), *receipts])
    patients = [set() if home.ledger.study(receipt.study) else _everyone_in(home, receipt) for receipt in later]
    for receipt, keys in zip(later, patients, strict=True):
        home.ledger.enter_again(receipt, keys)
    home.old_copy_file.unlink(missing_ok=True)
    return len({receipt.study for receipt in later})


def catch_up(home: SiteHome, receipts: Sequence[Receipt]) -> None:
    """With the receipts of a connection: ends a restore that was waiting for them, or stops an old copy."""
    if home.restored_file.exists():
        with contextlib.suppress(RtfedError, OSError):  # A service may not see the cohorts. Then the admin must.
            if any(entry.open for entry in home.ledger.studies()):  # `restored` was cut off.
                close_open_studies(home)
            charge_again(home, receipts)
    stop_if_behind(home, receipts)
    home.restored_file.unlink(missing_ok=True)


def _everyone_in(home: SiteHome, receipt: Receipt) -> set[str]:
    """Who took part is lost with the ledger, so it is all who are in the cohort now, usable or not."""
    cohort = added_cohort(home.folder, receipt.cohort)
    if not (ids := cohort.patient_ids()):
        raise InputError(f'The cohort "{receipt.cohort}" has no patients at {cohort.path}. Put them back first.')
    recognise(home, ids, cohort)
    return set(map(home.pseudonyms.patient, ids))
