"""What other settings would change for a cohort's patients, found by the check's own code."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rtfed.checking.choices import Choice
from rtfed.checking.findings import Findings, Verdict, examine
from rtfed.readers.cohort import under_settings
from rtfed.schema.cohort_settings import CohortSettings, name_key
from rtfed.schema.patient import Record
from rtfed.schema.study import Study

MOST_TRIED = 10
"""Of the patients with files. So few are read without starting other processes."""


@dataclass(frozen=True)
class Effect:
    patients: int
    usable: int
    gained: list[str]
    """Who is usable, and was not."""
    lost: list[Verdict]
    still_left_out: list[Verdict]


def effect_of(before: Findings | None, after: Findings) -> Effect:
    """On the patients of `after`. Without `before`, nobody could be read."""
    was_usable = {verdict.id: verdict.reason is None for verdict in (before.verdicts if before else ())}
    usable = [verdict.id for verdict in after.verdicts if verdict.reason is None]
    left_out = [verdict for verdict in after.verdicts if verdict.reason]
    return Effect(
        patients=len(after.verdicts),
        usable=len(usable),
        gained=[patient_id for patient_id in usable if not was_usable.get(patient_id)],
        lost=[verdict for verdict in left_out if was_usable.get(verdict.id)],
        still_left_out=[verdict for verdict in left_out if not was_usable.get(verdict.id)],
    )


def concerned_by(choices: Sequence[Choice], findings: Findings) -> list[str]:
    """The patients who may be read differently, those first who are left out."""
    having = {name_key(use.name): use.patients for use in findings.names}
    everyone = {verdict.id for verdict in findings.verdicts}
    concerned: set[str] = set()
    for choice in choices:
        match choice.key:
            case ("names", name):
                concerned |= having.get(name_key(name), everyone)
            case ("patients", patient_id, _) | ("plans", "patients", patient_id, _):
                concerned.add(patient_id)
            case _:
                concerned |= everyone
    in_order = sorted(findings.verdicts, key=lambda verdict: verdict.reason is None)
    return [verdict.id for verdict in in_order if verdict.id in concerned]


def examine_some(
    path: Path, study: Study | None, files: Sequence[Record], patient_ids: Sequence[str], settings: CohortSettings
) -> Findings:
    """Of these patients, all who have only a row, and the first `MOST_TRIED` who have files.

    `files` may have been found under other settings. The cohort's folder is not searched again.
    """
    by_id = {record.id: record for record in files}
    tried = [by_id[patient_id] for patient_id in patient_ids if patient_id in by_id][:MOST_TRIED]
    wanted = {record.id for record in tried} | (set(patient_ids) - by_id.keys())
    again = [under_settings(record, settings) for record in tried]
    return examine(path, study, settings, wanted=wanted.__contains__, files=again)
