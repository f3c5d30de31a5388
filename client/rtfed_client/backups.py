"""Notices a home that was put back from an old backup, and mends its ledger.

With each reply a site signs a receipt, which the coordinator keeps and shows at every connection.
"""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Literal

from rtfed.errors import InputError, Refusal
from rtfed.privacy.plan import Plan
from rtfed.privacy.release import Part
from rtfed.readers.cohort import find_files, find_table
from rtfed.schema.columns import TableSchema
from rtfed.schema.documents import Document
from rtfed.schema.messages import Packet, Receipt, Terms, open_packet
from rtfed.schema.stored import read_stored, write_stored
from rtfed_client.cohorts import added_cohort
from rtfed_client.home import SiteHome
from rtfed_client.offers import all_offered


class _OldCopy(Document):
    format: Literal[1] = 1
    receipts: tuple[Receipt, ...]


def receipt_for(home: SiteHome, terms: Terms, plan: Plan) -> Receipt:
    """Before the first round."""
    study = terms.study
    cost = max(plan.cost(part, order=home.ledger.order) for part in Part) if study.private else None
    id_headers = study.table.id_headers if study.table.columns else None
    return Receipt(study=terms.id, round=0, cohort=study.cohort_name, id_headers=id_headers, cost=cost)


def signed(home: SiteHome, receipt: Receipt) -> str:
    return Packet(receipt).signed(home.lasting_keys).hex()


def own_receipts(home: SiteHome, shown: Iterable[str]) -> list[Receipt]:
    """Those that this site has signed. Nobody else can stop it with one."""
    receipts = []
    for text in shown:
        with contextlib.suppress(Refusal):
            receipts.append(open_packet(bytes.fromhex(text), home.lasting_keys.public_signing).header)
    return receipts


def _later(home: SiteHome, receipts: Iterable[Receipt]) -> list[Receipt]:
    return [one for one in receipts if not (entry := home.ledger.study(one.study)) or entry.round < one.round]


def stop_if_behind(home: SiteHome, receipts: Iterable[Receipt]) -> None:
    """The site stays stopped, whatever it is shown afterwards."""
    if later := _later(home, receipts):
        write_stored(home.old_copy_file, _OldCopy(receipts=(*kept_receipts(home), *later)))
        home.ledger.note("", "old copy", f"{len(later)} receipts are later than the ledger")
    home.check_current()


def kept_receipts(home: SiteHome) -> Sequence[Receipt]:
    return read_stored(_OldCopy, home.old_copy_file).receipts if home.old_copy_file.exists() else ()


def mend(home: SiteHome, receipts: Iterable[Receipt]) -> tuple[int, int]:
    """Returns how many studies were closed, and how many charged again. Each is charged in full."""
    later = _later(home, receipts)
    patients = [set() if home.ledger.study(one.study) else _everyone_in(home, one) for one in later]
    opened = [offered for offered in all_offered(home) if offered.state == "approved"]
    for offered in opened:
        offered.end("stopped", refund=False)
    for entry in home.ledger.studies():  # The ledger may hold studies whose folders the backup lacks.
        home.ledger.settle(entry.id, None)
    for receipt, keys in zip(later, patients, strict=True):
        home.ledger.enter_again(receipt, keys)
    home.ledger.note("", "restored", f"{len(opened)} studies closed, {len(later)} charged again")
    home.old_copy_file.unlink(missing_ok=True)
    return len(opened), len({one.study for one in later})


def _everyone_in(home: SiteHome, receipt: Receipt) -> set[str]:
    """Who took part is lost with the ledger, so it is all who are in the cohort now, usable or not."""
    cohort = added_cohort(home.folder, receipt.cohort)
    settings = cohort.settings()
    ids = [record.id for record in find_files(cohort.path, settings)]
    if receipt.id_headers is not None or not ids:
        table = find_table(cohort.path, settings, TableSchema(id_headers=receipt.id_headers or ()))
        ids += table.ids if table else []
    if not ids:
        raise InputError(f'The cohort "{receipt.cohort}" has no patients at {cohort.path}. Put them back first.')
    return set(map(home.pseudonyms.key, ids))
