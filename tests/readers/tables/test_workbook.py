"""A small workbook that would unfold into gigabytes is refused before openpyxl makes anything of it."""

import io
import tracemalloc
import zipfile

import openpyxl
import pytest

from rtfed.errors import InputError
from rtfed.readers.tables.layout import read_table

SHEET, STYLES, STRINGS = "xl/worksheets/sheet1.xml", "xl/styles.xml", "xl/sharedStrings.xml"
MANY = 400_000
STUFFED = {
    "styles": (STYLES, "</cellXfs>", "<xf/>" * MANY),
    "shared strings": (STRINGS, "</sst>", "<si><t>a</t></si>" * MANY),
    "runs in one string": (STRINGS, "</sst>", f"<si>{'<r><t>a</t></r>' * MANY}</si>"),
    "names": ("xl/workbook.xml", "</workbook>", f"<definedNames>{'''<definedName name='a'/>''' * MANY}</definedNames>"),
    "merged ranges": (SHEET, "</worksheet>", f"<mergeCells>{'''<mergeCell ref='A1'/>''' * MANY}</mergeCells>"),
    "ranges in one attribute": (SHEET, "</worksheet>", f"<conditionalFormatting sqref='{'A1 ' * 2 * MANY}'/>"),
    "empty rows": (SHEET, "</sheetData>", "<row/>" * 3 * MANY),
    "a row far below": (SHEET, "</sheetData>", '<row r="999999999"><c/></row>'),
    "rows among the styles": (STYLES, "</styleSheet>", f"<sheetData>{'<row/>' * MANY}</sheetData>"),
}


def stuffed(path, part, before, filling):
    book, packed = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["id", "age"])
    book.active.append(["a", 60])
    book.save(packed)
    with zipfile.ZipFile(packed) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        parts = {name: old.read(name).decode() for name in old.namelist()}
        if STRINGS not in parts:  # Some versions of openpyxl write texts into the cells.
            kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
            entry = f'<Override PartName="/{STRINGS}" ContentType="{kind}"/></Types>'
            parts["[Content_Types].xml"] = parts["[Content_Types].xml"].replace("</Types>", entry)
            parts[STRINGS] = '<sst xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"></sst>'
        assert before in parts[part]
        for name, text in (parts | {part: parts[part].replace(before, filling + before)}).items():
            new.writestr(name, text)
    return path


@pytest.mark.parametrize("kind", STUFFED)
def test_a_workbook_stuffed_with_anything_but_cells_is_refused(tmp_path, kind):
    with pytest.raises(InputError, match="past the limit"):
        read_table(stuffed(tmp_path / "t.xlsx", *STUFFED[kind]))


def test_millions_of_styles_are_refused_in_little_memory(tmp_path):
    path = stuffed(tmp_path / "t.xlsx", STYLES, "</cellXfs>", "<xf/>" * 1_100_000)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="limit"):
            read_table(path)
        assert tracemalloc.get_traced_memory()[1] < 5 << 20
    finally:
        tracemalloc.stop()


def test_a_workbook_that_has_gathered_thousands_of_styles_is_read(tmp_path):
    assert read_table(stuffed(tmp_path / "t.xlsx", STYLES, "</cellXfs>", "<xf/>" * 5000)).ids == ["a"]
