"""The findings of a check as lines for the terminal, as JSON and as a page."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from rtfed.anatomy import names
from rtfed.checking.findings import Findings, NameUse
from rtfed.report.files import Cell
from rtfed.report.page import Block, Heading, Notice, Page, Table, Text
from rtfed.report.written import Written, replace_files
from rtfed.terminal import printable

MOST_LINES = 20
_PAGE = "check.html"
_SECTIONS = {
    "check-left-out": ("Left out", ("Patient", "Why")),
    "check-worth-a-look": ("Worth a look", ("Patient", "What")),
    "check-unpaired": ("Files and rows that do not pair up", ("Patient", "Has")),
    "check-structure-names": ("Structure names", ("Name", "Patients", "Taken as", "To settle in structures.toml")),
    "check-columns": ("Clinical columns", ("Column", "Expected", "With a value", "Levels")),
    "check-measures": ("Volumes, doses and numbers", ("Measure", "Patients", "Least", "Median", "Greatest")),
}
"""By the name of its table, each one's heading and the table's headers."""
_TABLE_FILES = [f"tables/{name}.csv" for name in _SECTIONS]
_UNPAIRED = {"files": "A row but no files", "row": "Files but no row"}


def as_json(findings: Findings) -> str:
    patients = [{"id": verdict.id, "usable": verdict.reason is None} | vars(verdict) for verdict in findings.verdicts]
    return json.dumps(patients, indent=2, default=str)


def as_lines(findings: Findings) -> Iterator[str]:
    yield _headline(findings)
    if findings.reading:
        yield printable(findings.reading)
    unmatched = [use.name for use in findings.names if use.unmatched]
    for heading, lines in (
        ("Left out", [f"{verdict.id}: {verdict.reason}" for verdict in findings.left_out]),
        ("Worth a look", [f"{patient_id}: {remark}" for patient_id, remark in _remarks(findings)]),
    ):
        if lines:
            yield from ("", f"{heading}:", *(f"  {printable(line)}" for line in lines[:MOST_LINES]))
            if len(lines) > MOST_LINES:
                yield f"  and {len(lines) - MOST_LINES} more, on the page."
    for heading, listed in (*_unpaired(findings), ("Structure names not matched", unmatched)):
        if listed:
            more = f" and {len(listed) - MOST_LINES} more" if len(listed) > MOST_LINES else ""
            yield from ("", printable(f"{heading}: {', '.join(listed[:MOST_LINES])}{more}."))


def claim_page(folder: Path) -> None:
    """Before the work, which can take hours: refuses a folder in which `write_page` may meet a user's file."""
    written = Written(folder)
    for name in (_PAGE, *_TABLE_FILES):
        written.require_free(name)


def write_page(findings: Findings, folder: Path) -> Path:
    """As check.html, so that it replaces no study's report. A table that is now empty does not stay from before."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    replace_files(folder, _page(findings).files(_PAGE), stale=_TABLE_FILES)
    return folder / _PAGE


def _page(findings: Findings) -> Page:
    blocks: list[Block] = [
        Notice("This page names patients and is not private. Keep it at the site."),
        Text(f"{findings.path.resolve()}\n{_headline(findings)}"),
        *([Text(findings.reading)] if findings.reading else []),
        *map(Notice, findings.notes),
    ]
    uses = sorted(findings.names, key=lambda use: not (use.doubted or use.unmatched))
    tables: dict[str, Sequence[Sequence[Cell]]] = {
        "check-left-out": [(verdict.id, verdict.reason) for verdict in findings.left_out],
        "check-worth-a-look": _remarks(findings),
        "check-unpaired": [(patient_id, heading) for heading, listed in _unpaired(findings) for patient_id in listed],
        "check-structure-names": [
            (use.name, len(use.patients), "; ".join(sorted(use.meanings)) or None, _advice(use)) for use in uses
        ],
        "check-columns": _column_rows(findings),
        "check-measures": [
            (label, len(values), *map(float, np.percentile(list(values.values()), [0, 50, 100])))
            for label, values in findings.measures.items()
        ],
    }
    for name, (heading, headers) in _SECTIONS.items():
        if tables[name]:
            blocks.append(Heading(heading))
            if name == "check-worth-a-look":
                blocks.append(Text("None of these leaves a patient out by itself, and no value is changed."))
            blocks.append(Table(name, headers, tables[name], decimals=1))
    if usable := [verdict.id for verdict in findings.verdicts if verdict.reason is None]:
        blocks += [Heading("Usable"), Text(", ".join(usable))]
    return Page(f"Check of {findings.path.resolve().name}", blocks)


def _headline(findings: Findings) -> str:
    total, study = len(findings.verdicts), findings.study
    count = f"{total - len(findings.left_out)} of {total} {'patient' if total == 1 else 'patients'}"
    if study is None:
        return f"{count} can be read. Add --study to see who is usable for one."
    return f"{count} usable for {study.title or study.task}."


def _remarks(findings: Findings) -> list[tuple[str, str]]:
    return [(verdict.id, remark) for verdict in findings.verdicts for remark in verdict.remarks]


def _unpaired(findings: Findings) -> list[tuple[str, list[str]]]:
    return [(heading, [v.id for v in findings.verdicts if v.lacks == lacks]) for lacks, heading in _UNPAIRED.items()]


def _advice(use: NameUse) -> str:
    if use.doubted:
        what = "No prescription" if "target" in use.meanings else "Has a rival"
        return f"{what} in {', '.join(use.doubted[:3])}{' and others' if use.doubted[3:] else ''}"
    if not use.unmatched:
        return ""
    return f"Perhaps {' or '.join(found)}" if (found := names.suggestions(use.name)) else "Not matched"


def _column_rows(findings: Findings) -> list[tuple[Cell, ...]]:
    rows: list[tuple[Cell, ...]] = []
    for name, column in findings.columns.columns.items():
        counts = Counter(value for verdict in findings.verdicts if (value := verdict.clinical.get(name)) is not None)
        levels = "; ".join(f"{level}: {counts[column.value_of(level)]}" for level in column.choices)
        rows.append((name, "a level" if column.levels else column.expected, counts.total(), levels))
    return rows
