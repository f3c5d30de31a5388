"""How soon a table past the limits is refused, and in how much memory: python simulations/benchmarks/table_limits.py

Each file is read by a process of its own, whose start-up counts. It needs xlwt, and Linux for the peak memory.
"""

import io
import struct
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

import openpyxl
import pandas as pd
import pyreadstat
import xlwt
from xlwt.CompoundDoc import XlsDoc

READ = """
import os, resource, sys
from pathlib import Path
from rtfed.errors import InputError
from rtfed.readers.tables.layout import read_table
try:
    read_table(Path(sys.argv[1]))
except InputError as error:
    assert "limit" in str(error), error
    peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
    kilobytes = int(peak.split()[1]) + resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(f"{sum(os.times()[:4]):.1f} s of CPU time, {kilobytes >> 10} MB")
else:
    sys.exit("It was read.")
"""
STRICT = {
    "schemas.openxmlformats.org/spreadsheetml/2006/main": "purl.oclc.org/ooxml/spreadsheetml/main",
    "schemas.openxmlformats.org/officeDocument/2006/relationships": "purl.oclc.org/ooxml/officeDocument/relationships",
}


def strict(before: str, piece: str, count: int) -> Callable[[Path], None]:
    def write(path: Path) -> None:
        book, packed = openpyxl.Workbook(), io.BytesIO()
        book.active.append(["id"])
        book.save(packed)
        with zipfile.ZipFile(packed) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
            for name in old.namelist():
                text = old.read(name).decode()
                for usual, other in STRICT.items():
                    text = text.replace(usual, other)
                new.writestr(name, text.replace(before, piece * count + before))

    return write


def xls(kind: int, content: bytes, count: int) -> Callable[[Path], None]:
    """With this record before the end of its sheet."""

    def write(path: Path) -> None:
        book = xlwt.Workbook()
        book.add_sheet("a").write(0, 0, "id")
        stream, record = book.get_biff_data(), struct.pack("<HH", kind, len(content)) + content
        XlsDoc().save(str(path), stream[:-4] + record * count + stream[-4:])

    return write


def sparse_xls(path: Path) -> None:
    book = xlwt.Workbook()
    for name in "abc":
        sheet = book.add_sheet(name)
        for row in range(1 << 16):
            sheet.write(row, 255, 1)
    book.save(str(path))


def spss(columns: dict[str, object], rows: int, *, uncounted: bool = False, labels: int = 0) -> Callable[[Path], None]:
    def write(path: Path) -> None:
        named = {"id": dict.fromkeys(range(labels), "a")} if labels else None
        frame = pd.DataFrame(columns, index=range(rows))
        pyreadstat.write_sav(frame, path, row_compress=True, variable_value_labels=named)
        if uncounted:
            content = path.read_bytes()
            path.write_bytes(content[:80] + struct.pack("<i", -1) + content[84:])

    return write


OVERSIZED = {
    "strict, 1 GB unpacked.xlsx": strict("</sheetData>", " " * 1000, 1_000_000),
    "strict, 20 million cells.xlsx": strict("</sheetData>", f"<row>{'<c/>' * 1000}</row>", 20_000),
    "strict, 19 million styles.xlsx": strict("</cellXfs>", "<xf/>", 19_000_000),
    "2.5 million numbers.xls": xls(0x203, struct.pack("<HHHd", 1, 0, 15, 1), 2_500_000),
    "23 million blanks.xls": xls(0xBE, bytes(4 + 2 * 256 + 2), 90_000),
    "2 million styles.xls": xls(0xE0, bytes(20), 2_000_000),
    "12 million empty records.xls": xls(0, b"", 12_000_000),
    "cells far to the right.xls": sparse_xls,
    "10 million cells.sav": spss({f"v{n}": 1.0 for n in range(100)}, 100_000),
    "10 million cells, uncounted.sav": spss({f"v{n}": 1.0 for n in range(100)}, 100_000, uncounted=True),
    "200 MB of text.sav": spss({"id": ["a" + " " * 19_998 + "a"] * 10_000}, 10_000),
    "a million labels.sav": spss({"id": 1.0}, 1, labels=1_000_000),
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name, write in OVERSIZED.items():
            write(path := Path(folder, name))
            print(f"{name} ({path.stat().st_size / 1e6:.1f} MB): ", end="", flush=True)
            subprocess.run([sys.executable, "-c", READ, path], check=False)
