"""The findings of a check as lines for the terminal, and as JSON."""

import json
from collections.abc import Iterator

from rtfed.checking.findings import Findings
from rtfed.checking.remarks import Summary, patients_in_words, some_of, summed_up
from rtfed.terminal import printable

MOST_LINES = 20
_UNPAIRED = {"files": "A row but no files", "row": "Files but no row"}


def as_json(findings: Findings) -> str:
    patients = [
        {
            "id": verdict.id,
            "usable": verdict.reason is None,
            "reason": verdict.reason and verdict.reason.text,
            "remarks": [remark.text for remark in verdict.remarks],
            "lacks": verdict.lacks,
            "clinical": verdict.clinical,
            "course": verdict.course,
            "targets": verdict.targets_gy,
        }
        for verdict in findings.verdicts
    ]
    return json.dumps(patients, indent=2, default=str)


def as_lines(findings: Findings) -> Iterator[str]:
    yield headline(findings)
    yield from map(printable, filter(None, (findings.reading, *column_doubts(findings))))
    for label, status in (("used", "used"), ("ignored", "ignored"), ("in doubt", "doubtful")):
        if names := [use.name for use in findings.names if any(v.status == status for v in use.verdicts.values())]:
            yield printable(f"Targets {label}: {some_of(names, MOST_LINES)}.")
    for heading, remarks in (("Left out", findings.left_out), ("Worth a look", findings.lesser_remarks)):
        if summaries := summed_up(remarks):
            yield from ("", f"{heading}:", *(f"  {printable(_line(summary))}" for summary in summaries[:MOST_LINES]))
            if len(summaries) > MOST_LINES:
                yield f"  and {len(summaries) - MOST_LINES} more, on the page."
    unmatched = [use.name for use in findings.names if use.unmatched]
    for heading, listed in (*unpaired(findings), ("Structure names not matched", unmatched)):
        if listed:
            yield from ("", printable(f"{heading}: {some_of(listed, MOST_LINES)}."))


def _line(summary: Summary) -> str:
    if len(summary.patients) == 1:
        return f"{summary.who}: {summary.what}"
    return f"{patients_in_words(len(summary.patients))} ({some_of(summary.patients, 3)}): {summary.what}"


def headline(findings: Findings) -> str:
    total, study = len(findings.verdicts), findings.study
    count = f"{total - len(findings.left_out):,} of {patients_in_words(total)}"
    if study is not None:
        return f"{count} usable for {study.title or study.task}."
    doubtful = {patient_id for use in findings.names for patient_id in use.doubts}
    targets = f" A target is in doubt in {len(doubtful):,} of them, whom no study of plans takes." if doubtful else ""
    return f"{count} can be read.{targets} Add --study to see who is usable for one."


def column_doubts(findings: Findings) -> list[str]:
    told = [f"{summary.what} ({patients_in_words(len(summary.patients))})" for summary in summed_up(findings.doubts)]
    return [*told, "Until that is settled, the study cannot be approved."] if told and findings.study else told


def unpaired(findings: Findings) -> list[tuple[str, list[str]]]:
    return [(heading, [v.id for v in findings.verdicts if v.lacks == lacks]) for lacks, heading in _UNPAIRED.items()]
