import pytest

from rtfed.errors import InputError
from rtfed.schema.cohort_settings import read_settings


def test_settings_lie_beside_the_data_unless_a_folder_is_named(tmp_path):
    (other := tmp_path / "other").mkdir()
    (tmp_path / "cohort.toml").write_text('[plans]\nuse = "sum"\n[plans.patients]\n007 = ["A", "B"]')
    plans = read_settings(tmp_path / "table.csv").plans
    assert (plans.of("007").use, plans.of("7").use) == (("A", "B"), "sum")
    assert read_settings(tmp_path, other).plans.of("007").use == "approved"


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("structures.toml", "[names]\nPTV = 7000", "from 1 to 150 Gy"),
        ("structures.toml", '[names]\nx = "left something"', "expected a TG-263 name"),
        ("structures.toml", '[names]\nx = "Parotid"', "Parotid_L or Parotid_R"),
        ("structures.toml", '[names]\nx = "Heart"\nX = "Liver"', "listed twice"),
        ("cohort.toml", '[table]\ndate_ordr = "day-first"', 'Did you mean "date_order"'),
        ("cohort.toml", '[table]\nencoding = "klingon"', "expected an encoding"),
        ("cohort.toml", '[plans]\nuse = "Boost"', "list of plan labels"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_file_and_cause(tmp_path, file, text, message):
    (tmp_path / file).write_text(text)
    with pytest.raises(InputError, match=f"{file}.*{message}"):
        read_settings(tmp_path)
