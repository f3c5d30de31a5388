import pytest

from rtfed.errors import InputError
from rtfed.readers.cohort import find_patients
from rtfed.schema.columns import TableSchema
from rtfed.schema.patient import Unusable

AGE = TableSchema(columns={"age": {"type": "number", "range": (0, 120)}})


@pytest.fixture
def folder(tmp_path):
    for name in ("pt_10", "pt_2", "pt_03"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "voxel_dimensions.csv").write_text("3\n3\n3\n")
        (tmp_path / name / "possible_dose_mask.csv").write_text(",data\n0,\n")
    (tmp_path / "table.csv").write_text("patient_id,age,name\npt_2,52,A\npt_3,53,B\npt_10,60,C\n")
    return tmp_path


def test_files_and_rows_are_joined_by_id_and_only_the_studys_columns_are_kept(folder):
    records = {record.id: record for record in find_patients(folder, columns=AGE)}
    assert list(records) == ["pt_2", "pt_03", "pt_3", "pt_10"]
    both, row_only = records["pt_2"].load(), records["pt_3"].load()
    assert (both.clinical, both.imaging.grid.spacing_mm) == ({"age": 52}, (3, 3, 3))
    assert (row_only.clinical, row_only.imaging) == ({"age": 53}, None)
    with pytest.raises(Unusable, match=r'no row with this ID. It has "pt_3"'):
        records["pt_03"].load()


def test_a_study_without_columns_does_not_open_the_table(folder):
    (folder / "table.csv").write_bytes(b"\xff")
    assert [record.load().clinical for record in find_patients(folder)] == [{}, {}, {}]


def test_a_stamp_changes_with_the_patients_own_values_and_no_others(folder):
    def stamps():
        return [record.stamp for record in find_patients(folder, columns=AGE)][::3]

    first = stamps()
    (folder / "table.csv").write_text("patient_id,age\npt_2,51\npt_10,60\npt_3,1\n")
    second = stamps()
    (folder / "cohort.toml").write_text("[columns]\nage.codes = { 60 = 61 }")
    third = stamps()
    assert first[0] != second[0] == third[0]
    assert first[1] == second[1] != third[1]


def test_one_of_several_tables_is_never_picked_at_random(folder):
    (folder / "~$table.xlsx").write_text("a spreadsheet's lock file")
    assert len(find_patients(folder, columns=AGE)) == 4
    (folder / "other.csv").write_text("patient_id,age\npt_2,1\n")
    with pytest.raises(InputError, match=r"several tables \(other.csv, table.csv\)"):
        find_patients(folder, columns=AGE)
    (folder / "cohort.toml").write_text('table.file = "other.csv"')
    assert find_patients(folder, columns=AGE)[0].load().clinical == {"age": 1}


def test_a_study_with_columns_says_that_it_needs_a_table(folder):
    (folder / "table.csv").unlink()
    with pytest.raises(InputError, match="needs a clinical table, with age"):
        find_patients(folder, columns=AGE)
