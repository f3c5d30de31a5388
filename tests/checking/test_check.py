import base64
import csv
import html
import json
import os
import re
import shutil
import sys
import tomllib

import numpy as np
import pydicom
import pytest

from rtfed.checking.findings import examine
from rtfed.dosimetry.grid import Grid, Volume
from rtfed.phantoms.dicom import write_dicom
from rtfed.schema.cohort_settings import CohortSettings
from rtfed.schema.patient import Imaging, Patient, Structure, VoxelRegion

GRID = Grid((8, 12, 24), (5.0, 5.0, 5.0))
AWKWARD = '"x"\n[y]'


def block(x):
    return VoxelRegion(np.arange(np.prod(GRID.shape)).reshape(GRID.shape)[2:6, 4:8, x : x + 3].ravel())


def write(folder, patient_id, dose_gy, prescribed_gy=70.0, **places):
    structures = [Structure(name, None, block(x)) for name, x in places.items()]
    structures.append(Structure("PTV70", None, block(10), prescribed_gy))
    dose = Volume(GRID, np.full(GRID.shape, dose_gy, np.float32))
    dose.values[0, 0, 0] = max(np.max(dose_gy), 70)  # A dose that is low everywhere would be taken for one phase.
    body = VoxelRegion(np.arange(dose.values.size))
    imaging = Imaging(GRID, tuple(structures), body, dose, 35)
    write_dicom(Patient(patient_id, imaging), folder / patient_id)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    write(folder, "fine", 70, **{"Parotis li": 18, "Parotis re": 2, "Cord PRV": 6})
    write(folder, "rivals", 71, **{"Parotid_L": 18, "L parotid old": 19, "Cord": 6})
    write(folder, "swapped", 58, **{"Parotid_L": 2, "Parotid_R": 18})
    write(folder, "unknown", 72, **{"L parotid AJ": 18, AWKWARD: 2, "<b>": 5})
    write(folder, "damaged", 73)
    (folder / "damaged" / "RD.dcm").write_bytes((folder / "damaged" / "RD.dcm").read_bytes()[:-500])
    (folder / "clinical.csv").write_text("patient_id,age\nfine,60\nrivals,61\nswapped,62\ndamaged,63\nrow,64\n")
    return folder


@pytest.fixture
def export(original, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(original, tmp_path / "export")


@pytest.fixture
def checked(rtfed):
    def checked(*arguments):
        finished = rtfed("check", *arguments, "--json")
        assert finished.status == 0, finished.err
        return {patient["id"]: patient for patient in json.loads(finished.out)}

    return checked


def test_check_says_who_cannot_be_read_and_what_is_worth_a_look(export, checked):
    found = checked(export)
    assert [name for name, patient in found.items() if not patient["usable"]] == ["damaged"]
    assert "RD.dcm" in found["damaged"]["reason"]
    assert found["fine"]["remarks"] == []
    assert "two structures could be Parotid_L" in found["rivals"]["remarks"][0]
    assert found["swapped"]["remarks"] == [
        '"PTV70" is prescribed 70 Gy, but its mean dose is 58.0 Gy.',
        "Parotid_L lies to the patient's right of Parotid_R. Are their names swapped?",
    ]
    assert (found["row"]["lacks"], found["unknown"]["lacks"], found["fine"]["lacks"]) == ("files", "row", None)


def test_an_organ_without_a_side_is_not_taken_for_the_left_one(export, checked):
    write(export, "walls", 69, Chestwall=2, Chestwall_R=6)
    assert checked(export)["walls"]["remarks"] == []


def test_the_starter_has_one_line_for_names_that_the_mapping_cannot_tell_apart(export, checked, tmp_path):
    write(export, "composed", 68, **{"Dr\u00fcse 7": 3})
    write(export, "decomposed", 69, **{"Dru\u0308se 7": 3})
    checked(export)
    starter = (tmp_path / "rtfed-check" / "structures.toml").read_text(encoding="utf-8")
    (line,) = (line for line in starter.splitlines() if 'se 7"' in line)
    assert "2 patients" in line


def test_a_study_loses_only_those_who_lack_what_it_needs_until_the_mapping_settles_it(export, checked, tmp_path):
    def usable(organs):
        (study := tmp_path / "study.toml").write_text(f'task = "kbp"\nsettings.organs = {organs}')
        return [name for name, patient in checked(export, "--study", study).items() if patient["usable"]]

    assert "rivals" in usable(["SpinalCord"])
    assert usable(["Parotid_L"]) == ["fine"]  # "swapped" has only a part of its prescribed dose.
    starter = (tmp_path / "rtfed-check" / "structures.toml").read_text()
    (export / "structures.toml").write_text(re.sub(r'# ("Parotid_L"|"L parotid AJ") =', r"\1 =", starter))
    assert usable(["Parotid_L"]) == ["fine", "rivals", "unknown"]


def test_starters_change_nothing_are_renewed_and_never_replace_an_edit(export, checked, tmp_path):
    first = checked(export)
    mapping, settings = tmp_path / "rtfed-check" / "structures.toml", tmp_path / "rtfed-check" / "cohort.toml"
    assert "Cord PRV" not in mapping.read_text()
    assert checked(export, "--settings", mapping.parent) == first
    settings.write_text(edited := settings.read_text() + "# mine\n")
    write(export, "later", 69, Speicheldr=3)
    checked(export)
    assert '"Speicheldr"' in mapping.read_text()
    assert settings.read_text() == edited


def test_check_writes_nothing_into_the_export(export, rtfed):
    (export / "other").mkdir()
    (export / "other" / "t.csv").write_text("Fall,age\n1,50\n")
    before = sorted(export.rglob("*"))
    assert (rtfed("check", export).status, rtfed("check", export / "other" / "t.csv").status) == (0, 2)
    assert sorted(export.rglob("*")) == before


def test_a_users_page_is_refused_before_any_patient_is_read(export, rtfed, tmp_path):
    (tmp_path / "check.html").write_text("mine")
    refused = rtfed("check", export, "--out", tmp_path)
    assert (refused.status, refused.out, (tmp_path / "check.html").read_text()) == (2, "", "mine")
    assert not (tmp_path / "cohort.toml").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a folder's name is always Unicode")
def test_a_folder_whose_name_is_not_utf_8_is_a_patient_like_any_other(tmp_path, checked):
    (folder := tmp_path / "export" / os.fsdecode(b"\xfc")).mkdir(parents=True)
    (folder / "voxel_dimensions.csv").write_text("3\n3\n3\n")
    found = checked(folder.parent, "--out", tmp_path / "out")
    assert "possible_dose_mask.csv is missing" in found["\\xfc"]["reason"]


def test_check_reads_as_a_site_does_and_says_so_if_the_study_names_another_id_column(tmp_path, rtfed):
    (table := tmp_path / "t.csv").write_text("patient_id,course,age\n007,a,50\n7,b,51\n8,c,52\n")
    columns = 'columns.age = { type = "number", range = [0, 120] }'
    (study := tmp_path / "s.toml").write_text(
        f'task = "describe"\nsettings.organs = []\n[table]\nid_headers = ["course"]\n{columns}'
    )
    finished = rtfed("check", table, "--study", study, "--json", "--out", tmp_path / "out")
    assert {one["id"]: one["usable"] for one in json.loads(finished.out)} == {"007": False, "8": True}
    assert 'id_headers name the column "course"' in finished.err


def test_a_named_settings_folder_leaves_the_export_untouched(export, checked, tmp_path):
    before = sorted(export.rglob("*"))
    checked(export, "--settings", tmp_path / "mine")
    assert sorted(export.rglob("*")) == before
    assert sorted(file.name for file in (tmp_path / "mine").iterdir()) == ["cohort.toml", "structures.toml"]


def test_the_terminal_and_the_page_show_names_as_text(export, rtfed, tmp_path):
    finished = rtfed("check", export)
    assert finished.out.startswith("5 of 6 patients can be read.")
    assert "A row but no files: row." in finished.out
    assert AWKWARD.replace("\n", "?") in finished.out
    page = (tmp_path / "rtfed-check" / "check.html").read_text()
    assert "&lt;b&gt;" in page
    assert "<b>" not in page
    assert "Perhaps Parotid_L" in page


def read_table(tmp_path, name):
    with (tmp_path / "rtfed-check" / "tables" / f"check-{name}.csv").open(newline="") as file:
        return list(csv.reader(file))[1:]


def pictures(tmp_path):
    """The SVG text of each picture on the page, by its caption."""
    page = (tmp_path / "rtfed-check" / "check.html").read_text()
    found = re.findall(r'<img alt="([^"]*)" src="data:image/svg\+xml;base64,([^"]*)"', page)
    return {html.unescape(caption): base64.b64decode(svg).decode() for caption, svg in found}


def test_the_starter_proposes_a_dose_for_a_real_target_and_ignores_only_what_is_cold(tmp_path, checked, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dose_gy = np.where(np.arange(24) < 6, 2, 70) * np.ones(GRID.shape)
    places = {"PTV_5600-03": 14, "PTV_low": 18, "Elective": 21, "Marker": 1}
    write(export := tmp_path / "export", "a", dose_gy, **places)
    assert '"PTV_5600-03" may be a target' in checked(export, "--study", "kbp")["a"]["reason"]
    starter = (tmp_path / "rtfed-check" / "structures.toml").read_text()
    used = re.sub(r'(?m)^# (?=(# )?")', "", starter)
    assert tomllib.loads(used)["names"] == {"PTV_5600-03": 56, "Marker": "ignore"}
    assert '"PTV_low" =   # 1 patient, 6.0 cc, mean dose 70.0 Gy' in starter
    assert ["Elective", "1", "6.0", "70.0", "", "Not matched"] in read_table(tmp_path, "structure-names")
    verdicts = [row[:2] for row in read_table(tmp_path, "targets")]
    assert verdicts == [["PTV_5600-03", "In doubt in a"], ["PTV_low", "In doubt in a"], ["PTV70", "Used at 70 Gy"]]
    assert ">PTV_5600-03<" in pictures(tmp_path)["a: PTV_5600-03, target in doubt."]


def test_the_starter_has_the_one_line_that_settles_a_conflict_with_the_plan(tmp_path, checked, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(export := tmp_path / "export", "a", 66, prescribed_gy=66.0, Heart=3)
    assert "its name gives it 70 Gy, but the plan 66 Gy" in checked(export)["a"]["remarks"][0]
    starter = (tmp_path / "rtfed-check" / "structures.toml").read_text()
    (export / "structures.toml").write_text(starter.replace('# "a"."PTV70"', '"a"."PTV70"'))
    settled = checked(export)["a"]
    assert (settled["remarks"], settled["targets"]) == ([], {"PTV70": 66})


def test_an_outlying_dvh_is_named_and_gets_a_slice_through_that_organ(tmp_path, checked, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, heart_gy in enumerate([*range(10, 20), 55]):
        dose_gy = np.where(np.arange(24) < 8, heart_gy, 70) * np.ones(GRID.shape)
        write(tmp_path / "export", f"p&{number}", dose_gy, Herz=2, **{f"Marker {number}": 13 + number % 8, "z": number})
    found = checked(tmp_path / "export")
    assert {name: one["remarks"] for name, one in found.items() if one["remarks"]} == {
        "p&10": ["The DVH of Heart lies 40.0 Gy from the cohort's median one, on average."]
    }
    (dvhs_caption, dvhs), (slice_caption, drawn) = pictures(tmp_path).items()
    assert (dvhs_caption, dvhs.count("<polyline")) == ("Outliers of Heart: p&10.", 22)
    assert slice_caption.startswith("p&10: Heart")
    assert ">Herz<" in drawn
    assert ">p&amp;10<" in drawn


def test_hundreds_of_remarks_are_summed_up_by_cause_and_column_and_listed_beside_the_page(tmp_path, rtfed, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [f"{n},{200 + n if n < 300 else 60},{'' if n % 2 else 1}" for n in range(400)]
    (table := tmp_path / "t.csv").write_text("\n".join(["patient_id,age,dead", *rows]))
    columns = 'age = { type = "number", range = [0, 120], if_invalid = "missing", if_missing = "keep" }'
    (study := tmp_path / "s.toml").write_text(
        f'task = "describe"\nsettings.organs = []\n[table.columns]\n{columns}\ndead = {{ type = "yes-no" }}'
    )
    lines = [line for line in rtfed("check", table, "--study", study).out.splitlines() if line.startswith("  ")]
    assert len(lines) == 2
    assert lines[0].startswith("  200 patients (1, 3, 5 and 197 more): dead: missing.")
    assert lines[1].startswith("  300 patients (0, 1, 2 and 297 more): age: out of range.")
    assert (len(read_table(tmp_path, "left-out")), len(read_table(tmp_path, "worth-a-look"))) == (200, 300)
    assert (tmp_path / "rtfed-check" / "check.html").read_text().count("<tr>") < 12


def test_one_patient_under_two_ids_is_pointed_out(export, checked):
    write(export, "twin", 70, Heart=3)
    assert "contours or dose as fine" in checked(export)["twin"]["remarks"][0]


def test_a_table_alone_shows_its_outliers_and_slips_but_not_its_long_tail(tmp_path, checked):
    rng = np.random.default_rng(0)
    rows = [f"{i},{rng.normal(60, 8):.0f},{rng.lognormal(3, 1):.1f}" for i in range(300)] + ["old,610,20", "slip,6o,20"]
    (table := tmp_path / "t.csv").write_text("\n".join(["patient_id,age,volume", *rows]))
    remarks = {name: patient["remarks"] for name, patient in checked(table, "--out", tmp_path).items()}
    assert [name for name in remarks if remarks[name]] == ["old", "slip"]
    assert remarks["old"][0].startswith("age is 610")


def test_a_table_that_needs_a_setting_gets_the_starter_with_its_refusal(tmp_path, rtfed):
    (table := tmp_path / "t.csv").write_text("Fall,age\n1,50\n")
    finished = rtfed("check", table, "--out", tmp_path)
    assert (finished.status, "no column of patient IDs" in finished.err) == (2, True)
    settings = tmp_path / "cohort.toml"
    settings.write_text(settings.read_text().replace('# id = "Hospital number"', 'id = "Fall"'))
    assert rtfed("check", table, "--out", tmp_path).out.startswith("1 of 1 patient can be read.")


@pytest.mark.parametrize("with_dose", [True, False])
def test_check_and_dvh_give_a_structure_the_same_volume_and_mean_dose(export, rtfed, with_dose):
    folder = export / "unknown"
    if not with_dose:
        (folder / "RD.dcm").unlink()
    dataset = pydicom.dcmread(folder / "RS.dcm")
    for contour in (contour for roi in dataset.ROIContourSequence for contour in roi.ContourSequence):
        contour.ContourData = (np.reshape(contour.ContourData, (-1, 3)) * [0.9, 0.9, 1]).round(3).ravel().tolist()
    dataset.save_as(folder / "RS.dcm")
    measured = {row["structure"]: row for row in json.loads(rtfed("dvh", folder, "--json").out)[0]["structures"]}
    uses = [use for use in examine(folder, None, CohortSettings()).names if use.volume_cc]
    assert {"L parotid AJ", "PTV70"} <= {use.name for use in uses}
    for use in uses:
        assert use.volume_cc == pytest.approx(0.81 * 6, rel=0.01)
        assert (use.volume_cc, use.mean_gy) == pytest.approx(
            [measured[use.name][x] for x in ("volume_cc", "mean_gy")], abs=1e-3
        )
