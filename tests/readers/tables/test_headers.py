"""Headers of two rows, units in headers, and merged cells."""

import pytest
import xlwt

from rtfed.errors import InputError
from rtfed.schema.columns import TableSchema
from rtfed_client.cohorts import add_cohort, added_cohort

DOSE = {"type": "number", "unit": "Gy", "range": (0, 9000)}
TIME = {"type": "number", "unit": "days", "range": (0, 9000)}
DOSES = {"dose_per_fraction": DOSE, "dose_total": DOSE, "dead": {"type": "yes-no"}}
RIGHT = {"A": {"dose_per_fraction": 2, "dose_total": 60, "dead": 0}}
BELOW = [["id", "dead", "Dose", None], [None, None, "per fraction", "total"], ["A", 0, 2, 60]]
TWO_ROWS = {
    "merged": lambda tables: tables.xlsx(BELOW, merged=("A1:A2", "B1:B2", "C1:D1")),
    "not merged": lambda tables: tables.xlsx(BELOW),
    "as text": lambda tables: tables.csv("id,dead,Dose,\n,,per fraction,total\nA,0,2,60\n"),
    "an empty row between": lambda tables: tables.csv("id,dead,Dose,\n\n(code),0/1,per fraction,total\nA,0,2,60\n"),
    "three rows": lambda tables: tables.xlsx(
        [["id", "dead", "Dose"], [None, None, "per fraction", "total"], [None, None, "Gy"], ["A", 0, 2, 60]],
        merged=("A1:A3", "C1:D1"),
    ),
    "repeated": lambda tables: tables.csv("id,dead,Dose,Dose\nid,,per fraction,total\nA,0,2,60\n"),
    "with units": lambda tables: tables.csv("id,dead,Dose,\n,,per fraction,total\n,0/1,Gy,cGy\nA,0,2,6000\n"),
    "a unit above": lambda tables: tables.csv("id,dead,Dose in cGy,\n,,dose per fraction,dose total\nA,0,200,6000\n"),
    "the ID below": lambda tables: tables.csv(",dead,Dose,\nid,,per fraction,total\nA,0,2,60\n"),
    "the ID below a merged unit": lambda tables: tables.xlsx(
        [[None, "Dose (cGy)"], ["id", "dose per fraction", "dose total", "dead"], ["A", 200, 6000, 0]],
        merged=("B1:C1",),
    ),
}


@pytest.mark.parametrize("form", TWO_ROWS)
def test_a_column_under_a_header_of_two_rows_is_known_by_both(tables, form):
    assert tables.read(TWO_ROWS[form](tables), DOSES, at_site=True) == RIGHT


def test_a_heading_over_two_columns_is_never_taken_for_the_first(tables):
    path = TWO_ROWS["merged"](tables)
    with pytest.raises(InputError, match=r'3 \("Dose per fraction"\) and 4 \("Dose total"\) could each be "dose"'):
        tables.read(path, {"dose": DOSE})
    (tables.folder / "cohort.toml").write_text('columns.dose.header = "total"')
    assert tables.read(path, {"dose": DOSE}) == {"A": {"dose": 60}}


def test_equal_names_are_told_apart_by_their_headings(tables):
    path = tables.csv(",Heart,,Lung,\nid,mean,max,mean,max\nA,1,2,3,4\n")
    assert tables.read(path, {"lung_mean": DOSE, "heart_max": DOSE}) == {"A": {"lung_mean": 3, "heart_max": 2}}


def test_a_headings_unit_that_may_end_before_a_column_is_asked_for(tables):
    with pytest.raises(InputError, match='may be in the unit of the heading "Survival'):
        tables.read(tables.csv(",Survival (months),\nid,os,wait\nA,12,30\n"), {"wait": TIME})


def test_a_site_settles_the_headers_rows_once(tables, tmp_path_factory):
    home, path = tmp_path_factory.mktemp("home"), TWO_ROWS["as text"](tables)
    assert "header in 2 rows from row 1" in add_cohort(home, "c", path, None, None).cohort.reading()
    assert added_cohort(home, "c").records(TableSchema(columns=DOSES))[0].load().clinical == RIGHT["A"]
    tables.csv("id,dead,Dose,\nA,0,2,60\n")
    with pytest.raises(InputError, match="a row of the header is gone"):
        added_cohort(home, "c").records(TableSchema(columns=DOSES))
    add_cohort(home, "c", path, None, None)
    tables.csv("id,dead,Dose,\n,,dead,note\nA,0,2,60\n")
    assert added_cohort(home, "c").records(TableSchema(columns={"dose": DOSE}))[0].load().clinical == {"dose": 2}


@pytest.mark.parametrize(
    ("header", "days"),
    [
        *((header, 365.25) for header in ("OS_months", "OS in Monaten", "OS (mths)", "monthsToDeath", "OSMonths")),
        *((header, 365.25) for header in ("Survival/months", "OS [months from day 0]", "OS (in months)")),
        *((header, 365.25) for header in ("osmonths", "Überlebensmonate", "OS (Mon.)")),
        *((header, 12) for header in ("OS", "OS at 5 years", "Week 1 delay", "Breaks per month", "OS5years", "OS_d")),
    ],
)
def test_a_unit_in_a_mapped_header_is_converted(tables, header, days):
    text = f"id,{header}\nA,12\n"
    assert tables.read(tables.csv(text, f'columns.os.header = "{header}"'), {"os": TIME}) == {"A": {"os": days}}
    assert tables.read(tables.csv(text), {"os": TIME | {"headers": (header,)}}) == {"A": {"os": days}}


@pytest.mark.parametrize(
    "start", ["id,Dose in cGy\n", "id,dose_cgy\n", "id,Dose/cGy\n", "id,dose\n,total dose in cGy\n"]
)
def test_a_unit_after_or_below_a_columns_name_needs_no_setting(tables, start):
    assert tables.read(tables.csv(f"{start}A,6000\n"), {"dose": DOSE}) == {"A": {"dose": 60}}


@pytest.mark.parametrize(
    ("header", "unit", "cause"),
    [
        ("OS in months or years", "days", "names the units"),
        ("OS_y", "days", "may end in a unit"),
        ("Hb mmol/l", "g/dl", "cannot be converted"),
    ],
)
def test_a_header_with_a_unit_that_cannot_be_used_is_refused(tables, header, unit, cause):
    with pytest.raises(InputError, match=cause):
        tables.read(tables.csv(f"id,{header}\nA,12\n"), {"x": TIME | {"unit": unit, "headers": (header,)}})


KEPT = {"dose": DOSE | {"if_missing": "keep"}, "boost": DOSE | {"if_missing": "keep"}}


def test_a_cell_that_is_merged_down_counts_in_each_row_of_either_kind_of_workbook(tables):
    rows = [["id", "dose", "boost"], ["A", 60, 10], ["B", None, 6], ["C", None, 4]]
    sheet = (book := xlwt.Workbook()).add_sheet("a")
    for row, cells in enumerate(rows):
        sheet.write(row, 0, cells[0]), sheet.write(row, 2, cells[2])
    sheet.write(0, 1, "dose"), sheet.write_merge(1, 2, 1, 1, 60)
    book.save(old := tables.folder / "old.xls")
    for path in (tables.xlsx(rows, merged=("B2:B3",)), old):
        assert [row["dose"] for row in tables.read(path, KEPT).values()] == [60, 60, None]


def test_an_id_that_is_merged_down_makes_both_rows_that_patients(tables):
    path = tables.xlsx([["id", "dose", "boost"], ["A", 60, 1], [None, 20, 2]], merged=("A2:A3",))
    assert "is also in row 2" in tables.read(path, KEPT)["A"]
    assert [row["dose"] for row in tables.read(path, {"dose": DOSE, "boost": DOSE}, rows_by="boost")["A"]] == [60, 20]


def test_a_value_that_is_merged_across_columns_is_never_taken_as_missing(tables):
    rows = [["id", "dose", "boost"], ["A", 60], ["B", "unknown"], ["C", 1, 2], ["* all of them estimated"]]
    found = tables.read(tables.xlsx(rows, merged=("B2:C2", "B3:C3", "A5:C5")), KEPT)
    assert "boost is merged across columns" in found.pop("A")
    assert found == {"B": {"dose": None, "boost": None}, "C": {"dose": 1, "boost": 2}}


def test_a_header_that_is_merged_over_two_values_gives_neither(tables):
    found = tables.read(tables.xlsx([["id", "dose"], ["A", 2, 60], ["B", 60]], merged=("B1:C1",)), {"dose": DOSE})
    assert "its header is" in found["A"]
    assert found["B"] == {"dose": 60}
