"""An .xls or SPSS file that is damaged, or past the limits, is refused before it can cost much."""

import struct

import pandas as pd
import pyreadstat
import pytest
import xlwt
from xlwt.CompoundDoc import XlsDoc

from rtfed.errors import InputError
from rtfed.readers.tables import spss
from rtfed.readers.tables.layout import read_table


def xls(path, kind=0, content=b"", count=0):
    """With this record before the end of its sheet."""
    sheet = (book := xlwt.Workbook()).add_sheet("a")
    sheet.write(0, 0, "id"), sheet.write(1, 0, xlwt.Formula("1+1"))
    stream, record = book.get_biff_data(), struct.pack("<HH", kind, len(content)) + content
    XlsDoc().save(str(path), stream[:-4] + record * count + stream[-4:])
    return path


@pytest.mark.parametrize(
    ("kind", "content", "count", "cause"),
    [
        pytest.param(0xBE, bytes(518), 4000, "limit of 1,000,000 cells", id="blank cells"),
        pytest.param(0xE0, bytes(20), 60_000, "past the limit for a workbook", id="styles"),
        pytest.param(0xFC, struct.pack("<II", 1, 2_000_000), 1, "past the limit for a workbook", id="strings"),
        pytest.param(0x2F, bytes(6), 1, "has a password", id="encrypted"),
        pytest.param(0x5E, bytes(2), 1, "formulas were not calculated", id="not calculated"),
    ],
)
def test_an_xls_file_is_judged_by_its_records_before_it_is_read(tmp_path, monkeypatch, kind, content, count, cause):
    monkeypatch.delattr("xlrd.open_workbook")
    with pytest.raises(InputError, match=cause):
        read_table(xls(tmp_path / "a.xls", kind, content, count))


def test_an_xls_file_whose_sectors_run_in_a_circle_is_refused(tmp_path):
    content = bytearray(xls(path := tmp_path / "a.xls").read_bytes())
    (table_sector,) = struct.unpack_from("<i", content, 76)
    struct.pack_into("<i", content, 512 * (table_sector + 1) + 4, 0)  # The second sector leads back to the first.
    path.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        read_table(path)


def sav(path, **options):
    pyreadstat.write_sav(pd.DataFrame({"id": ["a"], "x": [1]}), path, variable_value_labels={"x": {1: "b"}}, **options)
    return bytearray(path.read_bytes())


def test_an_spss_file_that_crashes_its_reader_is_refused(tmp_path):
    labels_of_second, of_none = struct.pack("<3i", 4, 1, 2), struct.pack("<3i", 4, 1, 0)
    content = sav(path := tmp_path / "a.sav")
    path.write_bytes(content.replace(labels_of_second, of_none))
    assert path.read_bytes() != content
    with pytest.raises(InputError, match="damaged"):
        read_table(path)


def test_an_spss_file_past_the_limits_is_refused(tmp_path, monkeypatch):
    pyreadstat.write_sav(pd.DataFrame({"id": [1.0] * 200_001}), path := tmp_path / "a.sav", row_compress=True)
    with pytest.raises(InputError, match="limit of 200,000 rows"):
        read_table(path)
    monkeypatch.setattr(spss, "MAX_DICTIONARY_BYTES", 200)
    with pytest.raises(InputError, match="labels are past the limit"):
        read_table(path)
    sav(path, compress=True)
    with pytest.raises(InputError, match=r"ordinary \.sav"):
        read_table(path)
