import io
import zipfile
from dataclasses import replace

import openpyxl
import pytest

from rtfed.readers.cohort import find_patients
from rtfed.schema.cohort_settings import read_settings
from rtfed.schema.columns import TableSchema
from rtfed.schema.patient import Unusable


class Tables:
    """Writes a cohort's table into one folder, and reads it."""

    def __init__(self, folder):
        self.folder = folder

    def csv(self, text, settings=""):
        (self.folder / "cohort.toml").write_text(settings, encoding="utf-8")
        (path := self.folder / "clinical.csv").write_text(text, encoding="utf-8")
        return path

    def xlsx(self, rows, *, merged=(), formats=None, edits=None):
        """`formats` are by cell, and `edits` replace texts in the workbook's XML."""
        book, packed = openpyxl.Workbook(), io.BytesIO()
        for row in rows:
            book.active.append(row)
        for cells in merged:
            book.active.merge_cells(cells)
        for cell, shown in (formats or {}).items():
            book.active[cell].number_format = shown
        book.save(packed)
        with zipfile.ZipFile(packed) as old, zipfile.ZipFile(path := self.folder / "clinical.xlsx", "w") as new:
            parts = {name: old.read(name).decode() for name in old.namelist()}
            for before, after in (edits or {}).items():
                assert any(before in text for text in parts.values()), before
                parts = {name: text.replace(before, after) for name, text in parts.items()}
            for name, text in parts.items():
                new.writestr(name, text)
        return path

    def read(self, path, columns, *, at_site=False, **schema):
        """Each patient's values, their rows if they have several, or why they are left out."""
        found, settings = {}, replace(read_settings(path), at_site=at_site)
        for record in find_patients(path, columns=TableSchema(columns=columns, **schema), settings=settings):
            try:
                patient = record.load()
                found[record.id] = list(patient.rows) or patient.clinical
            except Unusable as error:
                found[record.id] = str(error)
        return found


@pytest.fixture
def tables(tmp_path):
    return Tables(tmp_path)
