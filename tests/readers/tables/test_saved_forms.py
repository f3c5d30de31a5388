"""One table, in each of the files that spreadsheets, statistics programs and REDCap save."""

import csv
from datetime import date

import pandas as pd
import pyreadstat
import pytest
import xlwt

from rtfed.errors import InputError

COLUMNS = {
    "sex": {"type": "category", "levels": ("female", "male")},
    "organ": {"type": "category", "levels": ("Rachen", "Mundhöhle")},
    "dose": {"type": "number", "unit": "Gy", "range": (0, 90), "if_missing": "keep"},
    "v20": {"type": "number", "unit": "%", "range": (0, 100)},
    "start": {"type": "date"},
    "dead": {"type": "yes-no"},
}
HEADER = ["record_id", *COLUMNS]
RIGHT = {
    "007": dict(zip(COLUMNS, ("female", "Mundhöhle", 40.05, 25.5, date(2020, 3, 14), 1), strict=True)),
    "008": dict(zip(COLUMNS, ("male", "Rachen", None, 0.5, date(2021, 11, 2), 0), strict=True)),
}
ROWS = [[name, *values.values()] for name, values in RIGHT.items()]
STORED = [[int(name), sex, organ, dose, v20 / 100, day, bool(dead)] for name, sex, organ, dose, v20, day, dead in ROWS]
"""As a spreadsheet holds them, with the formats that show them as `ROWS`."""
STRICT = {
    "schemas.openxmlformats.org/spreadsheetml/2006/main": "purl.oclc.org/ooxml/spreadsheetml/main",
    "schemas.openxmlformats.org/officeDocument/2006/relationships": "purl.oclc.org/ooxml/officeDocument/relationships",
    't="n"><v>43904<': 't="d"><v>2020-03-14<',
}
FILTER = '<autoFilter ref="A1:G3"><filterColumn colId="1"><customFilters><customFilter val=" "/></customFilters>'


def as_text(name, encoding, separator, *, decimal=".", day="%Y-%m-%d", first_line=""):
    def write(tables):
        def shown(value):
            if isinstance(value, date):
                return value.strftime(day)
            return str(value).replace(".", decimal) if isinstance(value, float) else value

        with (tables.folder / name).open("w", encoding=encoding, newline="") as file:
            file.write(first_line)
            csv.writer(file, delimiter=separator).writerows([HEADER, *(map(shown, row) for row in ROWS)])

    return write


def as_xlsx(percent="0.0%", edits=None):
    formats = {"A2": "000", "A3": "000", "E2": percent, "E3": percent}
    return lambda tables: tables.xlsx([HEADER, *STORED], formats=formats, edits=edits)


def as_xls(tables, *, from_1904=False):
    book = xlwt.Workbook()
    book.dates_1904 = from_1904
    sheet = book.add_sheet("Patients")
    for row, cells in enumerate([HEADER, *STORED]):
        for column, value in enumerate(cells):
            shown = {0: "000", 4: "0.0 %", 5: "DD.MM.YY"}.get(column, "General")
            sheet.write(row, column, value, xlwt.easyxf(num_format_str=shown))
    book.save(tables.folder / "clinical.xls")


def as_spss(tables, **options):
    frame = pd.DataFrame(ROWS, columns=HEADER).assign(record_id=[7, 8], sex=[2, 1], dose=[40.05, 999], dead=[1, 2])
    pyreadstat.write_sav(
        frame,
        tables.folder / "clinical.sav",
        variable_value_labels={"sex": {1: "Male", 2: "Female"}, "dead": {1: "Yes", 2: "No"}},
        missing_ranges={"dose": [999]},
        variable_format={"record_id": "N3", "v20": "PCT5.1"},
        **options,
    )


def as_redcap(tables):
    lines = ["record_id,redcap_event_name,redcap_repeat_instrument,redcap_repeat_instance,weight," + ",".join(COLUMNS)]
    for name, *before, dead in ROWS:
        lines.append(f"{name},baseline_arm_1,,,,{','.join('' if x is None else str(x) for x in before)},")
        lines += [f"{name},follow_up_arm_1,visit,{n},{70 - n},,,,,," for n in (1, 2)]
        lines.append(f"{name},end_arm_1,,,,,,,,,{dead}")
    tables.csv("\n".join(lines))


SAVED = {
    "CSV UTF-8": as_text("clinical.csv", "utf-8-sig", ","),
    "a German CSV": as_text("clinical.csv", "cp1252", ";", decimal=",", day="%d.%m.%Y"),
    "a separator line": as_text("clinical.csv", "cp1252", ";", decimal=",", first_line="sep=;\r\n"),
    "Unicode text": as_text("clinical.txt", "utf-16", "\t"),
    "xlsx": as_xlsx(),
    "a space before the percent sign": as_xlsx("0.0\\ %"),
    "red negative percentages": as_xlsx("0.0%_);[Red]\\(0.0%\\)"),
    "Strict Open XML": as_xlsx(edits=STRICT),
    "a filter": as_xlsx(edits={"</sheetData>": f"</sheetData>{FILTER}</filterColumn></autoFilter>"}),
    "dates from 1904": as_xlsx(edits={"<workbookPr ": '<workbookPr date1904="1" ', "43904": "42442", "44502": "43040"}),
    "xls": as_xls,
    "xls with dates from 1904": lambda tables: as_xls(tables, from_1904=True),
    "SPSS": as_spss,
    "SPSS, compressed by rows": lambda tables: as_spss(tables, row_compress=True),
    "REDCap": as_redcap,
}


@pytest.mark.parametrize("saved", SAVED)
def test_one_table_gives_one_result_however_it_was_saved(tables, saved):
    SAVED[saved](tables)
    assert tables.read(tables.folder, COLUMNS, at_site=True) == RIGHT


@pytest.mark.parametrize(("shown", "stored"), [('0 "cGy"', 4005), ("0\\ \\c\\G\\y", 4005), ('0.0" Gy"', 40.05)])
def test_a_unit_that_only_a_cells_format_shows_is_converted(tables, shown, stored):
    path = tables.xlsx([["id", "dose", "v20"], ["a", stored, 25]], formats={"B2": shown, "C2": '0"%"'})
    assert tables.read(path, {name: COLUMNS[name] for name in ("dose", "v20")}) == {"a": {"dose": 40.05, "v20": 25}}


def test_the_sites_decimal_mark_does_not_spoil_a_stored_percentage(tables):
    (tables.folder / "cohort.toml").write_text('table.decimal = ","')
    assert tables.read(as_xlsx()(tables), COLUMNS) == RIGHT


CALCULATED = ' fullCalcOnLoad="1"'


@pytest.mark.parametrize(
    ("stored", "calculation", "value"),
    [
        ("><f>1+1</f><v>2</v>", "", 2),
        ("><f>1-1</f><v>0</v>", "", 0),
        (' t="str"><f>""</f><v></v>', "", None),
        ("><f>1+1</f><v>0</v>", CALCULATED, "no stored result"),
        (' t="str"><f>1+1</f>', "", "no stored result"),
        ("><f>1+1</f><v>7</v>", ' calcMode="manual" calcOnSave="0"', "no stored result"),
    ],
)
def test_a_formula_counts_only_if_it_was_calculated(tables, stored, calculation, value):
    edits = {' t="n"><v>77</v>': stored, CALCULATED: calculation}
    found = tables.read(tables.xlsx([["id", "dose"], ["a", 77], ["b", 0]], edits=edits), {"dose": COLUMNS["dose"]})
    assert value in found["a"] if isinstance(value, str) else found["a"] == {"dose": value}
    assert found["b"] == {"dose": 0}


@pytest.mark.parametrize(
    ("labels", "settings", "read"),
    [
        ({0: "alive", 1: "deceased"}, "", 1),
        ({1: "no", 2: "yes"}, "", 0),
        ({1: "alive", 2: "deceased"}, "", 0),
        ({0: "deceased", 1: "alive"}, "", 0),
        ({0: "morto", 1: "vivo"}, "", "could mean yes or no"),
        ({1: "censored", 2: "event"}, "", "could mean yes or no"),
        ({1: "alive", 2: "deceased"}, 'columns.dead.codes = { alive = "no", deceased = "yes" }', 0),
        ({1: "alive", 2: "deceased"}, 'columns.dead.codes = { 1 = "no", 2 = "yes" }', 0),
    ],
)
def test_an_spss_code_is_never_read_against_its_label(tables, labels, settings, read):
    (tables.folder / "cohort.toml").write_text(settings)
    path = tables.folder / "clinical.sav"
    pyreadstat.write_sav(pd.DataFrame({"id": ["a"], "dead": [1]}), path, variable_value_labels={"dead": labels})
    found = tables.read(path, {"dead": COLUMNS["dead"]})["a"]
    assert read in found if isinstance(read, str) else found == {"dead": read}


def test_an_spss_file_is_read_by_its_variables_labels_formats_and_missing_values(tables):
    long = "Overall_survival_from_the_start_of_radiotherapy_to_last_contact"
    values = {"id": ["a", "b"], long: [12, -1], "vs": [0, 1], "wait": [302_400, 0], "seen": [13_802_659_200] * 2}
    pyreadstat.write_sav(
        pd.DataFrame(values | {"sex": ["m", "X"], "gap": [3, 888], "late": [1, 888]}),
        path := tables.folder / "clinical.sav",
        column_labels={long: "Survival (months)", "vs": "Vital status (0=dead, 1=alive)"},
        variable_value_labels={"gap": {888: "not recorded"}, "late": {888: "moved away"}},
        missing_ranges={long: [{"lo": -9, "hi": -1}], "sex": ["X"]},
        variable_format={"wait": "DTIME11", "seen": "MOYR8"},
    )
    days = {"type": "number", "unit": "days", "range": (0, 900_000), "if_missing": "keep"}
    columns = {"survival": days, "wait": days, "gap": days, "seen": COLUMNS["start"]}
    columns |= {"dead": COLUMNS["dead"] | {"headers": ("vs",)}, "sex": COLUMNS["sex"] | {"if_missing": "keep"}}
    assert [list(row.values()) for row in tables.read(path, columns).values()] == [
        [365.25, 3.5, 3, date(2020, 3, 4), 1, "male"],
        [None, 0, None, date(2020, 3, 4), 0, None],
    ]
    assert '"moved away", with the code 888, which may be no number of days' in tables.read(path, {"late": days})["b"]


def test_a_row_in_another_encoding_changes_no_other_rows_letters(tables):
    (path := tables.folder / "clinical.csv").write_bytes("id,organ\na,Mundhöhle\n".encode() + b"b,Mundh\xf6hle\n")
    assert tables.read(path, {"organ": COLUMNS["organ"]}) == {name: {"organ": "Mundhöhle"} for name in "ab"}


@pytest.mark.parametrize(("name", "kind"), [("a.xls", "Excel 97-2003"), ("a.sav", "SPSS"), ("a.ods", "Save it as")])
def test_a_file_that_is_not_what_its_name_says_is_refused(tables, name, kind):
    (path := tables.folder / name).write_text("<html><table><tr><td>id</td></tr></table></html>")
    with pytest.raises(InputError, match=kind):
        tables.read(path, COLUMNS)


WEIGHT = {"type": "number", "range": (0, 200)}
VISITS = """record_id,redcap_repeat_instrument,redcap_repeat_instance,dead,weight,drug
A,,,1,,
A,visit,1,,70,
A,visit,2,,68,
A,drugs,3,,,x
B,,,0,,
B,visit,1,,81,
"""


def test_a_redcap_value_that_differs_between_repeats_costs_only_its_patient(tables):
    found = tables.read(tables.csv(VISITS), {"dead": COLUMNS["dead"], "weight": WEIGHT})
    assert 'row 3: "weight" is "70" here and "68" in row 4' in found["A"]
    assert found["B"] == {"dead": 0, "weight": 81}


def test_redcap_repeats_are_a_studys_rows_and_each_has_the_records_own_values(tables):
    columns = {"redcap_repeat_instance": WEIGHT, "dead": COLUMNS["dead"], "weight": WEIGHT}
    found = tables.read(tables.csv(VISITS), columns, rows_by="redcap_repeat_instance")
    assert [tuple(row.values()) for row in found["A"]] == [(1, 1, 70), (2, 1, 68)]


def test_outside_a_site_the_first_column_of_a_redcap_export_is_its_id_whatever_its_name(tables):
    found = tables.read(tables.csv(VISITS.replace("record_id", "screening")), {"dead": COLUMNS["dead"]})
    assert found == {"A": {"dead": 1}, "B": {"dead": 0}}


def test_two_redcap_records_under_one_id_are_not_joined(tables):
    assert "is also in row 2" in tables.read(tables.csv(VISITS + "A,,,1,,\n"), {"dead": COLUMNS["dead"]})["A"]


WITHOUT_IDS = "Our patients\n\nage,dose\nyears,cGy\n61,4005\nage,dose\n55,\nMean,4005\n* shifted by a week\n"
AGE_AND_DOSE = {"age": {"type": "number", "range": (0, 120)}, "dose": COLUMNS["dose"]}


def test_outside_a_site_a_table_without_ids_has_one_patient_a_row(tables):
    found = tables.read(tables.csv(WITHOUT_IDS), AGE_AND_DOSE)
    assert found == {"clinical-1": {"age": 61, "dose": 40.05}, "clinical-2": {"age": 55, "dose": None}}


def test_rows_are_not_numbered_where_a_column_shows_that_they_repeat_a_patient(tables):
    found = tables.read(tables.csv("Subject No.,age,dose\ns1,61,1\ns1,62,1\ns2,55,2\n"), AGE_AND_DOSE)
    assert "is also in row 2" in found["s1"]
    assert found["s2"] == {"age": 55, "dose": 2}


@pytest.mark.parametrize(
    ("text", "settings", "at_site"),
    [(WITHOUT_IDS, "", True), (WITHOUT_IDS, 'table.id = "Fall"', False), ("61,40\n55,30\n", "", False)],
)
def test_rows_are_not_numbered_at_a_site_against_a_setting_or_without_a_header(tables, text, settings, at_site):
    with pytest.raises(InputError, match="no column of patient IDs"):
        tables.read(tables.csv(text, settings), AGE_AND_DOSE, at_site=at_site)
