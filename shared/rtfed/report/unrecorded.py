"""Tells the files of rtfed 0.1, which kept no record, from a user's.

It wrote a folder's page last. So the page vouches for the tables that it shows, and for the files of rtfed's names and
forms that are a little older than it. A file that was saved later has been edited.
"""

import csv
import html
import io
import re
from collections.abc import Iterator
from pathlib import Path

_PAGE = re.compile(
    r'<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n<meta name="viewport" .*\n<meta http-equiv.*\n'
    r"<title>(?P<title>[^<]*)</title>\n(?s:.*)\n"
    r"<footer>Made by rtfed, which is research software and not a medical device\.</footer>\n</body>\n</html>"
)
_ONE_RUN_SECONDS = 600
_MODEL = rb'(?s:.{8})\{"__metadata__":\{"rtfed":'
_OF_A_STUDY = {"metrics.json": rb'\{\n  "metric": ', "model.rtfed": _MODEL, "models/*.rtfed": _MODEL}
_OF_A_PREDICTION = {
    "predictions.csv": rb"patient_id,prediction\b",
    "explanations.csv": rb"patient_id,(model,)?column,value,",
    "what-if.csv": rb"patient_id,column,value,prediction\r",
    "curves.csv": rb"patient_id,.*,received_in_training\r",
    "dvh.csv": rb"structure,volume_percent,dose_gy,low_gy,high_gy\r",
    "plan-check.csv": rb"structure,flagged,",
    "objectives.csv": rb"structure,.*,priority\r",
    "trade-offs.csv": rb"direction,step,structure,",
    "trade-off-objectives.csv": rb"direction,step,structure,",
}
_OF_A_DOSE = {"dose.csv": rb",data\n", "dose.dcm": rb"(?s:.*)Predicted by rtfed"}
"""Each of these maps a file's name to how the file starts."""


def files_in(folder: Path) -> Iterator[str]:
    for page in (folder / "report.html", folder / "check.html"):
        if not page.is_file() or not (match := _PAGE.fullmatch(page.read_bytes().decode(errors="replace"))):
            continue
        shown, written_at = _tables(match[0]), page.stat().st_mtime
        tables = [
            f"tables/{file.name}"
            for file in folder.glob("tables/*.csv")
            if file.is_file() and abs(written_at - file.stat().st_mtime) < _ONE_RUN_SECONDS and _is_among(file, shown)
        ]
        if shown and not tables:
            continue
        yield from (page.name, *tables)
        starts = {}
        if page.name == "report.html":
            starts = _OF_A_PREDICTION if match["title"].startswith(("Prediction: ", "Patient ")) else _OF_A_STUDY
        if "tables/predicted-dose.csv" in tables:
            starts = starts | _OF_A_DOSE
        for pattern, start in starts.items():
            for file in filter(Path.is_file, folder.glob(pattern)):
                if 0 <= written_at - file.stat().st_mtime < _ONE_RUN_SECONDS and re.match(start, file.read_bytes()):
                    yield file.relative_to(folder).as_posix()


def _tables(page: str) -> list[list[list[str]]]:
    def cells(row: str) -> list[str]:
        return [html.unescape(re.sub("<.*?>", "", cell)) for cell in re.findall("<t[hd].*?>(.*?)</t[hd]>", row, re.S)]

    tables = re.findall("<table>(.*?)</table>", page, re.S)
    return [[*map(cells, re.findall("<tr>(.*?)</tr>", table, re.S))] for table in tables]


def _is_among(file: Path, tables: list[list[list[str]]]) -> bool:
    try:
        rows = [*csv.reader(io.StringIO(file.read_bytes().decode(), newline=""))]
    except (ValueError, csv.Error):
        return False
    return any(
        [*map(len, rows)] == [*map(len, table)]
        and all(all(map(_is_shown_as, row, cells)) for row, cells in zip(rows, table, strict=True))
        for table in tables
    )


def _is_shown_as(cell: str, shown: str) -> bool:
    """The page rounds numbers, and the file puts an apostrophe before what looks like a formula."""
    if cell in (shown, f"'{shown}") or (cell in ("", "nan") and shown == "\N{EN DASH}"):
        return True
    try:
        return f"{float(cell):z.{len(shown.partition('.')[2])}f}" == shown
    except ValueError:
        return False
