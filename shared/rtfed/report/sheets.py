"""A page for each patient of a prediction, and the page that leads to them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from rtfed.report.files import Cell
from rtfed.report.page import Block, Heading, Page, Table

Frame = Callable[[str, Sequence[Block]], Page]
"""Makes a page of a title and a body, with all that every page must say about the model."""


@dataclass(frozen=True)
class Sheet:
    patient_id: str
    folder: Path
    blocks: Sequence[Block]
    summary: Sequence[Cell]
    """The patient's row in the list of all."""


def bind(sheets: Iterable[Sheet], headers: Sequence[str], frame: Frame) -> list[Block]:
    """Writes each page into its folder. Returns the main page's body: a lone patient's own, or else a list of all."""
    rows, links = [], []
    lone: list[Block] = []
    for sheet in sheets:
        page = frame(f"Patient {sheet.patient_id}", sheet.blocks).write(sheet.folder)
        rows.append([sheet.patient_id, *sheet.summary])
        links.append(f"{sheet.folder.name}/{page.name}")
        lone = [Heading(f"Patient {sheet.patient_id}"), *sheet.blocks]
    if len(rows) == 1:
        return lone
    return [Heading("Patients"), Table("patients", ["Patient", *headers], rows, links=links)]
