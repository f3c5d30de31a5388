import tomllib
import tracemalloc
import zipfile
from datetime import date, datetime

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rtfed.errors import InputError
from rtfed.readers.cohort import find_centres, find_patients
from rtfed.readers.tables import files
from rtfed.readers.tables.draft import draft_schema, draft_toml
from rtfed.readers.tables.layout import read_table
from rtfed.schema.columns import TableSchema
from rtfed.schema.patient import Unusable

COLUMNS = TableSchema(
    columns={
        "age": {"type": "number", "unit": "years", "range": (0, 120)},
        "sex": {"type": "category", "levels": ("female", "male")},
        "dose": {"type": "number", "unit": "Gy", "range": (0, 90), "if_missing": "keep"},
        "start": {"type": "date"},
        "dead": {"type": "yes-no"},
    }
)
HEADER = "patient_id,age,sex,dose,start,dead\n"
CLEAN = HEADER + "007,61,female,40.05,2020-03-14,yes\n008,55,male,,2021-11-02,no\n"
RIGHT = {
    "007": {"age": 61, "sex": "female", "dose": 40.05, "start": date(2020, 3, 14), "dead": 1},
    "008": {"age": 55, "sex": "male", "dose": None, "start": date(2021, 11, 2), "dead": 0},
}


def loaded(path, columns=COLUMNS):
    """Each patient's values, or why they are left out."""
    found = {}
    for record in find_patients(path, columns=columns):
        try:
            found[record.id] = record.load().clinical
        except Unusable as error:
            found[record.id] = str(error)
    return found


@pytest.fixture
def read(tmp_path):
    def read(text, settings="", columns=COLUMNS, encoding="utf-8"):
        (tmp_path / "cohort.toml").write_text(settings, encoding="utf-8")
        (tmp_path / "clinical.csv").write_bytes(text.encode(encoding))
        return loaded(tmp_path / "clinical.csv", columns)

    return read


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "mark and Windows lines": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title": "Cohort 2020, second export\nPatient ID,all\n\n" + CLEAN,
    "footnotes": CLEAN + ",,,,,\nTotal,116,,,,\n\n* estimated\nDates are shifted by a week, at most\n",
    "other case": CLEAN.upper().replace("PATIENT_ID", "Patient ID "),
    "barcode": CLEAN.replace("patient_id", "barcode"),
    "NA": CLEAN.replace(",,", ",NA,"),
    "not available": CLEAN.replace(",,", ",[Not Available],"),
    "other words": CLEAN.replace("yes", "Y").replace(",no", ",0").replace("female", "F").replace("male", "m"),
    "month names": CLEAN.replace("2020-03-14", "14 März 2020").replace("2021-11-02", '"Nov 2nd, 2021"'),
    "dots and times": CLEAN.replace("2020-03-14", "3/14/2020 9:30 AM").replace("2021-11-02", "02.11.2021"),
    "unit in the header": CLEAN.replace("dose", "Dose (cGy)").replace("40.05", "4005"),
    "unit in the cell": CLEAN.replace("40.05", "4005 cGy"),
    "row of units": CLEAN.replace("dead\n", "dead\n,years,,cGy,,\n").replace("40.05", "4005"),
    "headings over the header": "Patient,,,Treatment,,Outcome\n" + CLEAN,
    "line breaks in cells": CLEAN.replace("dose", '"dose\n(Gy)"').replace("\n0", ',"a, b\n\nc, d"\n0')[:-1] + ",\n",
    "a heading over the ID alone": "Patient,Clinical,,Treatment,,Outcome\n" + CLEAN,
    "a title with the word patient": "Report type,Patient\nCreated,2020-01-01\n" + CLEAN,
    "labels with their values": "Patient ID:,all,Created:,today\n" + CLEAN,
    **{
        f"units beside {said}": CLEAN.replace("dead\n", f"dead\n{said},years,,cGy,,\n").replace("40.05", "4005")
        for said in ("patient_id", "Kürzel")
    },
    "header again": CLEAN.replace("008", HEADER + "008"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_as_people_save_it_gives_the_clean_result(read, form):
    assert read(FORMS[form]) == RIGHT


def test_a_site_maps_its_own_headers_codes_units_and_dates(read):
    text = "Fall;Alter;Geschlecht;GD;start;dead\n007;732;2;4.005;14/03/2020;✝\n008;660;1;999;02/11/2021;lebt\n"
    settings = """
    table = { id = "Fall", date_order = "day-first", decimal = ",", encoding = "utf-16" }
    [columns]
    age = { header = "Alter", unit = "months" }
    sex = { header = "Geschlecht", codes = { 1 = "male", 2 = "female" } }
    dose = { header = "GD", unit = "cGy", missing = [999] }
    dead = { codes = { "✝" = true, lebt = "no" } }
    """
    assert read(text, settings, encoding="utf-16") == RIGHT


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("dose", "doses", 'no column "dose". Is it "doses"?.*absent = true'),
        ("dead", "age", "columns 2 .* and 6"),
        ("dose", "dose (kg)", "cannot be converted"),
        (CLEAN, HEADER, "no patient below"),
        (CLEAN, "", "is empty"),
    ],
)
def test_a_table_whose_header_does_not_fit_is_refused_with_the_cause(read, old, new, message):
    with pytest.raises(InputError, match=message):
        read(CLEAN.replace(old, new))


@pytest.mark.parametrize(
    ("encoding", "line_end"),
    [("cp1252", "\r\n"), ("utf-16", "\r\n"), ("utf-16-le", "\n"), ("utf-16-be", "\n"), ("mac-roman", "\r")],
)
def test_the_encodings_that_excel_saves_are_read_without_a_setting(read, encoding, line_end):
    text = CLEAN.replace("female", "féminin").replace("male", "männlich").replace("dead", "déad")
    assert read(text.replace("\n", line_end), encoding=encoding) == RIGHT


@pytest.mark.parametrize("stray", [b"\xe9", b"\xff\xfe9", b"\x81", b"\xed\xa0\x80"])
def test_one_lines_encoding_has_no_bearing_on_anothers(tmp_path, stray):
    text = CLEAN.replace("female", "féminin").encode()
    (path := tmp_path / "clinical.csv").write_bytes(text + stray + b",1,m,1,2020-01-01,no\n")
    assert {name: found for name, found in loaded(path).items() if name in RIGHT} == RIGHT


def test_a_level_in_an_eastern_encoding_is_never_taken_for_another_level(read):
    site = {"type": "category", "levels": ("płuco", "inne"), "other": "inne"}
    text, columns = "id,organ\n1,płuco\n2,krtań\n", TableSchema(columns={"organ": site})
    assert "name its encoding" in read(text, columns=columns, encoding="cp1250")["1"]
    named = read(text, 'table.encoding = "cp1250"', columns, "cp1250")
    assert named == {"1": {"organ": "płuco"}, "2": {"organ": "inne"}}


def test_a_named_encoding_is_the_only_one_tried(read):
    found = read(CLEAN.replace("female", "féminin"), 'table.encoding = "utf-8"', encoding="cp1252")
    assert "CSV UTF-8" in found["007"]
    assert found["008"] == RIGHT["008"]


def test_a_cell_that_only_the_site_can_settle_is_never_taken_as_missing(read):
    lenient = TableSchema(columns={"start": {"type": "date", "if_missing": "keep", "if_invalid": "missing"}})
    found = read("id,start\n1,03/04/2020\n2,soon\n", columns=lenient)
    assert "date_order" in found["1"]
    assert found["2"] == {"start": None}


def test_a_site_can_name_the_header_row_the_units_row_and_the_separator(read):
    text = "id,export\n" + CLEAN.replace("dead\n", "dead\ncode,years,,cGy,,0/1\n").replace("40.05", "4005")
    assert "in cGy" in read(text, "table.header_row = 2")["007"]
    with pytest.raises(InputError, match="If row 1 is not the header, set header_row"):
        read(text.replace("id,export", "patient_id,pseudonym"))
    assert read(text, 'table = { header_row = 2, units_row = true, separator = "," }') == RIGHT


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("61", "6o", 'age is "6o"; expected a number of years from 0 to 120.'),
        ("40.05", "4005", 'dose is "4005"; expected a number of Gy from 0 to 90. If the column is in cGy'),
        ("40.05", "inf", 'dose is "inf"'),
        ("40.05", "#DIV/0!", 'dose is "#DIV/0!"'),
        ("40.05", "40,05", "the row has 7 cells, but the header has 6"),
        (",yes", "", "the row has 5 cells"),
        ("female", "x", 'sex is "x"; expected one of female, male.'),
        ("2020-03-14", "43904", "serial number"),
        ("2020-03-14", "14.03.20", "four digits"),
        ("2020-03-14", "2020-02-30", "expected a date"),
        ("61", "", "age is missing"),
        ("2020-03-14", "03/04/2020", 'start is "03/04/2020", which could have the day or the month first. Set date_'),
        ("40.05", '"6,000"', 'dose is "6,000", which could be 6 or 6000. Set decimal'),
        ("female", '"female', "quotation mark"),
        ("female", "fem\0ale", "sex has a byte that is no text"),
        pytest.param("female", "f" * (2 << 20), "the line is longer than the limit", id="long"),
    ],
)
def test_one_bad_row_costs_only_that_patient_and_says_where(read, old, new, message):
    found = read(CLEAN.replace(old, new))
    assert found["007"].startswith("clinical.csv, row 2: ")
    assert message in found["007"]
    assert found["008"] == RIGHT["008"]


def test_a_column_that_the_site_does_not_record_is_missing_once_it_says_so(read):
    assert read(CLEAN.replace("dose", "other"), "columns.dose.absent = true")["007"]["dose"] is None


def test_a_level_beats_the_usual_marks_for_a_missing_value(read):
    column = {"type": "category", "levels": ("-", "+", "unknown", "rest"), "other": "rest", "if_missing": "keep"}
    found = read("id,hpv\n1,-\n2,Unknown\n3,N/A\n4,p16\n", columns=TableSchema(columns={"hpv": column}))
    assert [row["hpv"] for row in found.values()] == ["-", "unknown", None, "rest"]


CELLS = ("61", "1.5", "1,5", "1.234", "4005", "", "NA", "F", "x", "yes", "14/03/2020", "3/14/2020", "2020-01-02")


@given(st.lists(st.lists(st.sampled_from(CELLS), min_size=5, max_size=5), min_size=1, max_size=4), st.booleans())
def test_a_patients_values_are_the_same_whoever_else_is_in_the_table(tmp_path_factory, rows, me_first):
    path = tmp_path_factory.getbasetemp() / "neighbours.csv"
    lenient = {"if_missing": "keep", "if_invalid": "missing"}
    columns = TableSchema(columns={n: c.model_copy(update=lenient) for n, c in COLUMNS.columns.items()})
    lines = [f"{i};{';'.join(row)}\n" for i, row in enumerate(rows)]
    path.write_text(HEADER.replace(",", ";") + "".join(lines if me_first else lines[::-1]))
    together = loaded(path, columns)
    for i, line in enumerate(lines):
        path.write_text(HEADER.replace(",", ";") + line)
        assert loaded(path, columns) == {str(i): together[str(i)]}


def test_each_sheet_is_a_centre_and_its_name_a_column(tmp_path):
    header = HEADER.strip().split(",")
    book = workbook(
        path := tmp_path / "clinical.xlsx",
        North=[["Title"], header, [7, 61, "F", 40.05, datetime(2020, 3, 14), True], [], ["TBD: to be determined"]],
        South=[header[::-1], ["no", "2021-11-02", None, "M", "55", "008"]],
        Old=[header, ["009"]],
        Notes=[["Column", "Meaning"], *([name, "what it is"] for name in header)],
    )
    book["North"]["A3"].number_format = "000"
    book["Old"].sheet_state = "hidden"
    book.save(path)
    assert loaded(path) == RIGHT
    assert find_centres(path, "sheet") == {"007": "North", "008": "South"}
    centre = TableSchema(columns={"centre": {"type": "category", "levels": ("north", "south"), "headers": ("sheet",)}})
    assert loaded(path, centre) == {"007": {"centre": "north"}, "008": {"centre": "south"}}


def test_a_row_with_numbers_stored_as_text_is_no_footnote(tmp_path):
    workbook(path := tmp_path / "clinical.xlsx", A=[["id", "age", "note"], ["HN 01 001", "61"]])
    assert read_table(path).ids == ["HN 01 001"]


def test_a_cell_shown_as_a_percentage_is_that_percentage(tmp_path):
    book = workbook(path := tmp_path / "clinical.xlsx", A=[["id", "v20"], [1, 0.355]])
    book["A"]["B2"].number_format = "0%"
    book.save(path)
    columns = TableSchema(columns={"v20": {"type": "number", "unit": "%", "range": (0, 100)}})
    assert loaded(path, columns) == {"1": {"v20": 35.5}}


def test_a_workbook_never_loses_a_centre_silently(tmp_path):
    first = [["id", "age", "sex"], [1, 1, "F"]]
    workbook(path := tmp_path / "clinical.xlsx", A=first, B=[["Pat", "age", "sex"], [2, 1, "F"]])
    with pytest.raises(InputError, match='sheet "B": no column of patient IDs'):
        read_table(path)


@pytest.mark.parametrize(
    ("row", "message"),
    [([1, 3], 'also in sheet "A", row 2'), ([3, "=1+1"], "age is a formula that has no stored result")],
)
def test_a_repeated_id_or_an_uncalculated_formula_costs_only_its_patient(tmp_path, row, message):
    workbook(path := tmp_path / "clinical.xlsx", A=[["id", "age"], [1, 1], [2, None]], B=[["id", "age"], row])
    found = loaded(path, TableSchema(columns={"age": {"type": "number", "range": (0, 9), "if_missing": "keep"}}))
    assert message in found[str(row[0])]
    assert found["2"] == {"age": None}


def test_a_draft_has_round_bounds_leaves_out_names_and_reads_its_own_table(read, tmp_path):
    rows = "".join(f"{i},{40 + i},{'FM'[i % 2]},Name {i},2020-01-{i + 1:02},{i % 2},{i or ''}\n" for i in range(20))
    read("patient_id,Age (years),sex,name,start,dead,V20 %\n" + rows, columns=TableSchema())
    table = read_table(tmp_path / "clinical.csv")
    draft = TableSchema(**tomllib.loads(draft_toml(draft_schema(table), {}, {}))["table"])
    assert draft == draft_schema(table)
    assert {name: column.expected for name, column in draft.columns.items()} == {
        "age_years": "a number of years from 0 to 100",
        "sex": "one of F, M",
        "start": "a date such as 2020-03-14",
        "dead": "yes or no",
        "v20_pct": "a number of % from 0 to 20",
    }
    assert list(loaded(table.path, draft)["0"].values()) == [40, "F", date(2020, 1, 1), 0, None]


def test_the_parameter_of_a_dose_metric_is_not_drafted_as_its_unit(tmp_path):
    expected = dict.fromkeys(("Mandible:D30%", "Cord D0.1 cc", "D2cc", "ptv_d95_pct", "V20Gy", "Lung V5 Gy"), "")
    expected |= {"D50% (cGy)": "cGy", "D98%_Gy": "Gy", "V30Gy (%)": "%", "V40 cc": "cc", "Bed2 %": "%"}
    rows = "".join(f"{i}{f',{20.5 + i}' * len(expected)}\n" for i in range(5))
    (path := tmp_path / "clinical.csv").write_text(f"patient_id,{','.join(expected)}\n{rows}")
    draft = draft_schema(read_table(path))
    assert [column.unit for column in draft.columns.values()] == list(expected.values())
    assert set(loaded(path, draft)["0"].values()) == {20.5}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("damaged")
    workbook(folder / "a.xlsx", A=[line.split(",") for line in CLEAN.splitlines()])
    with zipfile.ZipFile(folder / "a.xlsx") as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    return folder, (folder / "a.xlsx").read_bytes(), parts


@st.composite
def damaged(draw, content):
    start = draw(st.integers(0, len(content)))
    insert = draw(st.binary(max_size=4) | st.text('",;\n\t0.e<>/', max_size=4).map(str.encode))
    return content[:start] + insert + content[start + draw(st.sampled_from([0, 1, 9, len(content)])) :]


@pytest.mark.parametrize("kind", ["text", "archive", "sheet"])
@given(data=st.data())
def test_a_damaged_table_is_read_or_refused_but_never_crashes(originals, kind, data):
    folder, archive, parts = originals
    path = folder / ("b.csv" if kind == "text" else "b.xlsx")
    if kind == "sheet":
        with zipfile.ZipFile(path, "w") as copy:
            for name, content in parts.items():
                copy.writestr(name, data.draw(damaged(content)) if "worksheets" in name else content)
    else:
        path.write_bytes(data.draw(damaged(CLEAN.encode() if kind == "text" else archive)))
    try:
        found = loaded(path)
        draft_schema(read_table(path))
    except InputError as error:
        assert path.name in str(error)
    else:
        assert found == RIGHT or kind != "archive"  # An archive has checksums.


OVERSIZED_TEXT = {
    "line": ("id,", 1 << 20),
    "columns": ("id,", 5000),
    "rows": ("id\n", 1 << 20),
    "cells": ("id,a,,,\n", 2 << 20),
}
OVERSIZED_SHEETS = {"unpacked": (bytes(1 << 20), 101), "wide": (b"<c/>" * 1000, 500)}


@pytest.mark.parametrize("kind", ["file", *OVERSIZED_TEXT, *OVERSIZED_SHEETS])
def test_an_oversized_table_is_refused_in_little_memory(tmp_path, monkeypatch, kind):
    path = tmp_path / ("big.xlsx" if kind in OVERSIZED_SHEETS else "big.csv")
    if kind == "file":
        with path.open("wb") as file:
            file.truncate(files.MAX_FILE_BYTES + 1)
    elif kind in OVERSIZED_SHEETS:
        piece, count = OVERSIZED_SHEETS[kind]
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive, archive.open("xl/worksheets/a", "w") as part:
            part.writelines([b"<row>", *[piece] * count, b"</row></sheetData>"])
    else:
        piece, count = OVERSIZED_TEXT[kind]
        path.write_text(piece * count)
        if kind == "rows":
            monkeypatch.setattr(files, "MAX_ROWS", 1000)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="limit"):
            read_table(path)
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()
