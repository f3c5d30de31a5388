"""What a check has to say about patients, and how hundreds of such remarks become a few lines."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

MOST_TOLD_SINGLY = 3
_MOST_NAMED = 8
_PARTICULARS = re.compile(r'"[^"]*"(?:, "[^"]*")*(?: and \d+ more)?|\S*[/\\]\S*|\d[\d.,]*')


@dataclass(frozen=True)
class Remark:
    text: str
    cause: str = ""
    """A few words that all remarks of its kind share. Without them, the wording of `text` tells its kind."""
    subject: str = ""
    """The column, organ or structure that it is about."""
    structures: tuple[str, ...] = ()
    """The names of those that a slice through the patient should show."""

    @property
    def kind(self) -> tuple[str, str]:
        return self.cause or _PARTICULARS.sub("", self.text), self.subject


@dataclass(frozen=True)
class Summary:
    """Remarks of one kind."""

    patients: Sequence[str]
    first: Remark
    is_verbatim: bool
    """Every one of them has the first one's very words."""

    @property
    def who(self) -> str:
        return some_of(self.patients)

    @property
    def what(self) -> str:
        if self.is_verbatim:
            return self.first.text
        about = ": ".join(filter(None, (self.first.subject, self.first.cause)))
        return f"{about}{'. ' if about else ''}For example, {self.patients[0]}: {self.first.text}"


def summed_up(remarks: Iterable[tuple[str, Remark]]) -> list[Summary]:
    """By cause and subject, the commonest first. The few of a rare kind are each told in full."""
    kinds: dict[tuple[str, str], list[tuple[str, Remark]]] = defaultdict(list)
    for patient_id, remark in remarks:
        kinds[remark.kind].append((patient_id, remark))
    summaries = []
    for alike in kinds.values():
        is_verbatim = len({remark.text for _, remark in alike}) == 1
        if is_verbatim or len(alike) > MOST_TOLD_SINGLY:
            summaries.append(Summary([*dict.fromkeys(patient_id for patient_id, _ in alike)], alike[0][1], is_verbatim))
        else:
            summaries += [Summary([patient_id], remark, is_verbatim=True) for patient_id, remark in alike]
    return sorted(summaries, key=lambda summary: -len(summary.patients))


def some_of(names: Sequence[str], most: int = _MOST_NAMED) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def patients_in_words(count: int) -> str:
    return "1 patient" if count == 1 else f"{count:,} patients"
