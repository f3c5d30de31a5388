import pytest

from rtfed.errors import InputError
from rtfed.readers.cohort import find_centres, find_patients
from rtfed.schema.columns import TableSchema
from rtfed.schema.documents import validated
from rtfed.schema.patient import Unusable

COLUMNS = {
    "week": {"type": "number", "range": [0, 10]},
    "mtv": {"type": "number", "range": [0, 900], "if_missing": "keep"},
}
SCHEMA = TableSchema(columns=COLUMNS, rows_by="week")


def table(tmp_path, *rows):
    path = tmp_path / "visits.csv"
    path.write_text("\n".join(["patient_id,week,mtv,centre", *rows]))
    return path


def test_a_patients_rows_make_one_record_in_the_order_of_the_declared_column(tmp_path):
    path = table(tmp_path, "a,10,1,X", "b,0,7,Y", "a,0,3,", "a,2,,")
    a, b = (record.load() for record in find_patients(path, columns=SCHEMA.without_outcomes()))
    assert [(row["week"], row["mtv"]) for row in a.rows] == [(0, 3), (2, None), (10, 1)]
    assert b.rows == ({"week": 0, "mtv": 7},)
    assert find_centres(path, "centre", columns=SCHEMA) == {"a": "X", "b": "Y"}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a,0,4,X", "row 4: week is the same as in visits.csv, row 2"),
        ("a,,4,X", "row 4: week is missing"),
        ("a,2,4o,X", 'row 4: mtv is "4o"'),
    ],
)
def test_a_fault_in_one_row_costs_that_patient_alone(tmp_path, row, cause):
    a, b = find_patients(table(tmp_path, "a,0,3,X", "b,0,7,X", row), columns=SCHEMA)
    with pytest.raises(Unusable, match=cause):
        a.load()
    assert b.load().clinical["mtv"] == 7


def test_two_spellings_of_an_id_cannot_split_a_patient_in_two(tmp_path):
    (record,) = find_patients(table(tmp_path, "a1,0,3,X", "A1,2,7,X"), columns=SCHEMA)
    assert [row["week"] for row in record.load().rows] == [0, 2]


@pytest.mark.parametrize("name", ["visit", "mtv"])
def test_the_column_that_tells_rows_apart_must_always_be_there(name):
    with pytest.raises(InputError, match="rows_by must name one of the columns"):
        validated(TableSchema, {"columns": COLUMNS, "rows_by": name}, "study")
