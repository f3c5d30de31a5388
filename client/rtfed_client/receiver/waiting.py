"""What the receivers hold and why, for the admin. The fields' names are the keys of the command's JSON."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from rtfed_client.receiver.inbox import Inbox, Received

_KINDS = {"RTSTRUCT": "structure set", "RTPLAN": "plan", "RTDOSE": "dose", "CT": "CT slice", "PT": "PET slice"}


@dataclass(frozen=True)
class ReceivedPatient:
    id: str
    cohort: str
    in_cohort: bool
    last_received: str
    held: str
    """The objects that no study reads."""
    waiting_for: str | None
    advice: str | None
    """Its folder."""
    why_no_advice: str | None


def received_patients(inboxes: Iterable[Inbox], *, settled_too: bool) -> list[ReceivedPatient]:
    """The latest first."""
    found = [
        _summary(inbox, key, record)
        for inbox in inboxes
        for key in (inbox.patients() if settled_too else inbox.unsettled())
        if (record := inbox.record(key)) and (settled_too or not record.is_settled)
    ]
    return sorted(found, key=lambda patient: patient.last_received, reverse=True)


def _summary(inbox: Inbox, key: str, record: Received) -> ReceivedPatient:
    counts = Counter(stored.kind for stored in inbox.held(key, record))
    held = [f"{counts[kind]} {name}{'s' if counts[kind] > 1 else ''}" for kind, name in _KINDS.items() if counts[kind]]
    return ReceivedPatient(
        id=record.id,
        cohort=inbox.cohort,
        in_cohort=record.in_cohort,
        last_received=f"{record.last:%Y-%m-%dT%H:%M:%SZ}",
        held=", ".join(held),
        waiting_for="the receiver to look at it" if record.due else record.waiting_for or None,
        advice=str(record.advice) if record.advice else None,
        why_no_advice=record.no_advice or None,
    )
