"""Choices are entered into the settings files as people have written them."""

import tomllib

import pytest

from rtfed.checking.choices import NOT_RECORDED, Choice, ReadOnly, save_choices, settings_with
from rtfed.checking.starters import mapping_text, settings_text, write_starter
from rtfed.errors import InputError
from rtfed.schema.cohort_settings import read_settings
from rtfed.schema.columns import TableSchema

HEADER = Choice(("columns", "sex", "header"), "Geschlecht")
CODE = Choice(("columns", "sex", "codes", "2"), "female")


@pytest.mark.parametrize(
    "written",
    [
        '[columns]  # ours\nsex = { codes = { 1 = "male" } }\n[table]\ndecimal = ","\n',
        '[columns.Sex]  # ours\ncodes = { 1 = "male", "2.0" = "male" }\n[table]\ndecimal = ","',
        '[columns.sex.codes]  # ours\n1 = "male"\n[table]\ndecimal = ","\n[columns.sex]\nheader = "old"\n',
        'columns.sex.codes.1 = "male"  # ours\rtable.decimal = ","\r',
        '[columns]\nsex.codes.1 = "male"  # ours\nsex.absent = true\n[table]\ndecimal = ","\n',
        'columns = { sex = { codes = { 1 = "male" } } }  # ours\n[table]\ndecimal = ","\n',
    ],
)
def test_a_choice_changes_its_own_key_in_every_form_of_toml(tmp_path, written):
    (tmp_path / "cohort.toml").write_text(written)
    save_choices(tmp_path, [HEADER, CODE])
    settings = read_settings(tmp_path)
    sex = settings.column("sex")
    assert (sex.header, sex.absent, [*sex.codes.values()]) == ("Geschlecht", False, ["male", "female"])
    assert (len(settings.columns), settings.table.decimal) == (1, ",")
    assert "# ours" in (tmp_path / "cohort.toml").read_text()


def test_a_column_that_is_written_with_a_dotted_key_takes_its_first_code(tmp_path):
    (file := tmp_path / "cohort.toml").write_text('[columns]\nsex.header = "G"  # ours\n[columns.age]\nunit = "days"\n')
    save_choices(tmp_path, [CODE])
    wanted = {"sex": {"header": "G", "codes": {"2": "female"}}, "age": {"unit": "days"}}
    assert tomllib.loads(file.read_text())["columns"] == wanted
    assert "# ours" in file.read_text()


def test_a_file_from_notepad_keeps_its_mark_its_line_ends_and_its_mode(tmp_path):
    file, before = tmp_path / "structures.toml", '\ufeff# Für uns\r\n[names]\r\n"l  PAROTID" = "ignore" # why\r\n'
    file.write_bytes(before.encode())
    file.chmod(0o664)
    save_choices(tmp_path, [Choice(("names", "L parotid"), "Parotid_L"), Choice(("names", "Boost"), 66)])
    assert file.read_bytes() == (before.replace("ignore", "Parotid_L") + "Boost = 66\r\n").encode()
    assert file.stat().st_mode & 0o777 == 0o664


def test_the_starters_take_choices_and_keep_every_comment(tmp_path):
    starters = {"structures.toml": mapping_text([]), "cohort.toml": settings_text(TableSchema())}
    for name, text in starters.items():
        write_starter(tmp_path / name, text)
    odd = 'a"b\\c = 1\n[x]\x1b'
    plans = [Choice(("plans", "patients", odd, "use"), ["A", "B"]), Choice(("plans", "use"), "sum")]
    save_choices(tmp_path, [Choice(("names", odd), "body"), Choice(("patients", "0412", "PTV"), 59.4), CODE, *plans])
    settings = read_settings(tmp_path)
    assert (settings.structures.meaning("1", odd), settings.structures.meaning("0412", "ptv")) == ("body", 59.4)
    assert (settings.plans.of(odd).use, settings.plans.use) == (("A", "B"), "sum")
    for name, text in starters.items():
        assert set(text.splitlines()) <= set((tmp_path / name).read_text().splitlines())


def test_a_code_moves_between_a_meaning_and_the_missing_ones(tmp_path):
    (tmp_path / "cohort.toml").write_text('[columns]\nsex = { codes = { 2 = "female" }, missing = [9, 8] }\n')
    save_choices(tmp_path, [Choice(CODE.key, NOT_RECORDED), Choice(("columns", "sex", "codes", "9"), "male")])
    sex = read_settings(tmp_path).column("sex")
    assert (sex.codes, sex.missing) == ({"9": "male"}, ("8", "2"))


def test_a_patients_plans_in_the_short_form_outlast_another_choice_for_them(tmp_path):
    (file := tmp_path / "cohort.toml").write_text('[plans.patients]\n"7" = ["A", "B"]\n"8" = "sum"\n')
    seven, eight = ("plans", "patients", "7"), ("plans", "patients", "8")
    save_choices(tmp_path, [Choice((*seven, "dose"), "fraction"), Choice((*eight, "use"), None)])
    assert tomllib.loads(file.read_text())["plans"]["patients"] == {"7": {"use": ["A", "B"], "dose": "fraction"}}


@pytest.mark.parametrize("wrong", [Choice(("names", "x"), "Parotid"), Choice(("table", "x"), 1), Choice(("x", "y"), 1)])
def test_one_unsound_choice_keeps_all_from_being_written(tmp_path, wrong):
    with pytest.raises(InputError):
        save_choices(tmp_path, [HEADER, wrong])
    assert settings_with(tmp_path, [HEADER]).column("sex").header == "Geschlecht"
    assert [*tmp_path.iterdir()] == []


def test_a_link_stays_a_link_and_a_read_only_file_stays_as_it_is(tmp_path):
    (shared := tmp_path / "shared.toml").write_text("# All our cohorts\n")
    (tmp_path / "cohort.toml").symlink_to(shared)
    save_choices(tmp_path, [HEADER])
    assert (tmp_path / "cohort.toml").is_symlink()
    assert "Geschlecht" in (before := shared.read_text())
    shared.chmod(0o444)
    with pytest.raises(ReadOnly):
        save_choices(tmp_path, [CODE])
    assert shared.read_text() == before
