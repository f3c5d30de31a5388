"""A report: one HTML file that loads nothing, with its tables beside it as CSV and its figures as SVG."""

import base64
import html
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jinja2

from rtfed.files import safe_name
from rtfed.report.files import Cell, as_csv
from rtfed.report.folder import PAGE_FILE
from rtfed.report.written import METHODS_FILE, replace_files
from rtfed.terminal import printable


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Notice:
    """Text that the reader must not miss."""

    text: str


@dataclass(frozen=True)
class Checklist:
    """Things to do, the gravest first."""

    items: Sequence[str]


@dataclass(frozen=True)
class Table:
    name: str
    """Its CSV file is `tables/NAME.csv`."""
    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    decimals: int = 2
    links: Sequence[str] = ()
    """For each row, the relative path of a page that its first cell leads to."""


@dataclass(frozen=True)
class Plot:
    svg: bytes
    caption: str
    name: str = ""
    """If it has one, it is also written as `figures/NAME.svg`."""


@dataclass(frozen=True)
class Methods:
    """Paragraphs for a paper, which are also written as `methods.txt`."""

    text: str


@dataclass(frozen=True)
class Stepper:
    """Shows one of its plots at a time, chosen by mouse or arrow keys. It needs no script."""

    title: str
    steps: Mapping[str, Plot]
    """By the label of their button."""
    first: str


Block = Heading | Text | Notice | Checklist | Table | Plot | Methods | Stepper


@dataclass(frozen=True)
class Page:
    title: str
    blocks: Sequence[Block]

    def html(self) -> str:
        return _template().render(page=self)

    def files(self, name: str = PAGE_FILE) -> dict[str, bytes]:
        """The tables, figures and methods, and then the page, by their paths in its folder."""
        files = {}
        for block in self.blocks:
            if isinstance(block, Table):
                files[f"tables/{safe_name(block.name)}.csv"] = as_csv(block.headers, block.rows)
            elif isinstance(block, Plot) and block.name:
                files[f"figures/{safe_name(block.name)}.svg"] = _described(block.svg, f"{self.title}: {block.caption}")
            elif isinstance(block, Methods):
                files[METHODS_FILE] = f"{block.text}\n".encode(errors="backslashreplace")
        return files | {name: self.html().encode(errors="backslashreplace")}

    def write(self, folder: Path, name: str = PAGE_FILE) -> Path:
        replace_files(folder, self.files(name))
        return folder / name


def templates(*folders: tuple[str, str]) -> jinja2.Environment:
    """Those of the reports, and of further folders, each named by its package and its path there."""
    loaders = [jinja2.PackageLoader(*folder) for folder in (*folders, ("rtfed.report", "."))]
    found = jinja2.Environment(loader=jinja2.ChoiceLoader(loaders), autoescape=True, trim_blocks=True)
    found.filters.update(cell=_shown, base64=lambda content: base64.b64encode(content).decode())
    return found


@cache
def _template() -> jinja2.Template:
    """Compiling it takes far longer than filling it."""
    return templates().get_template("page.html.jinja")


def _described(svg: bytes, description: str) -> bytes:
    """A figure that leaves its page still says what it shows, and whether the data were simulated."""
    element = f"<desc>{html.escape(printable(description))}</desc>\n</svg>"
    return svg.replace(b"</svg>", element.encode(errors="backslashreplace"))


def _shown(cell: Cell, decimals: int) -> str:
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return "\N{EN DASH}"
    return f"{cell:z.{decimals}f}" if isinstance(cell, float) else str(cell)
