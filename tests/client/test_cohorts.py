"""A site alone says who a patient is and how its table is read, and no patient has a say in another's reading."""

import json
import shutil

import numpy as np
import openpyxl
import pytest

from rtfed.dosimetry.grid import Grid, Volume
from rtfed.errors import InputError
from rtfed.phantoms.dicom import write_dicom
from rtfed.schema.columns import TableSchema
from rtfed.schema.patient import Imaging, Patient, Structure, Unusable, VoxelRegion
from rtfed_client.cohorts import added_cohort

COLUMNS = {"psa": {"type": "number", "range": (0, 5000)}, "dose": {"type": "number", "unit": "Gy", "range": (0, 9000)}}
STUDY = TableSchema(columns=COLUMNS)
HEADER = ",site,patient_id,psa,dose,note,\n"
ROWS = [f"{n},floor of mouth,{n},4.512,{60 + n},,\n" for n in range(1, 6)]
ROWS[3] = ROWS[3].replace(",,\n", ',"seen twice,\nthen lost",\n')
ROWS[4] = ROWS[4].replace(",,\n", ",tall: 6'2\",\n")
RIGHT = {str(n): {"psa": 4.512, "dose": 60 + n} for n in range(1, 6)}


class Site:
    def __init__(self, folder, rtfed):
        self.home, self.data, self.rtfed = folder / "home", folder / "data", rtfed
        self.table = self.data / "table.csv"
        self.data.mkdir()

    def add(self, *options, path=None):
        return self.rtfed("client", "add", "c", path or self.data, *options, "--home", self.home)

    def write(self, *lines):
        self.table.write_bytes("".join(lines).encode(errors="surrogateescape"))

    def listed(self):
        return json.loads(self.rtfed("client", "cohorts", "--json", "--home", self.home).out)[0]

    def read(self, study=STUDY):
        """Each patient's values, or why they are left out."""
        found = {}
        for record in added_cohort(self.home, "c").records(study):
            try:
                found[record.id] = record.load().clinical
            except Unusable as error:
                found[record.id] = str(error)
        return found

    def dicom(self, patient_id, folder):
        grid = Grid((4, 6, 6), (5.0, 5.0, 5.0))
        voxels = np.arange(144).reshape(grid.shape)
        target = Structure("PTV70", None, VoxelRegion(voxels[1:3, 2:4, 2:4].ravel()), 70.0)
        dose = Volume(grid, np.full(grid.shape, 70, np.float32))
        imaging = Imaging(grid, (target,), VoxelRegion(voxels.ravel()), dose, 35)
        write_dicom(Patient(patient_id, imaging), self.data / folder)
        return self.data / folder


@pytest.fixture
def site(tmp_path, rtfed):
    return Site(tmp_path, rtfed)


ODD_ROWS = {
    "a decimal comma": '9,tonsil,X,"6,5",60,,\n',
    "an ambiguous number": '9,tonsil,X,"1,500",60,,\n',
    "a short first cell": "tonsil,,X,1,60,,\n",
    "a repeated ID": "9,tonsil,X,1,60,,\n9,tonsil,x,2,60,,\n",
    "the word patient": "9,tonsil,X,1,60,patient,more\n",
    "a fuller header": "n,site,patient_id,dose,psa,note,more\n",
    "units": "n,tonsil,X9,,cGy,,\n",
    "a footnote": "* see the notes, as ever\n",
    "an open quote": '9,tonsil,X,1,60,"seen,\n',
    "an open quote in a short row": '9,"tonsil\n',
    "a note with a line like a row": '9,tonsil,X,1,60,"see\n2,tonsil,2,1,60,too",\n',
    "a bad byte": "9,tons\udce9l,X,1\udcff,60,,\n",
    "a bad byte in the ID": "9,tonsil,1\udcff,1,60,,\n",
    "a zero byte": "9,tonsil,X,1,6\0,,\n",
    "a value that slips into the ID column": "9,stage,2,X,1,60,,\n",
    "other separators": "patient_id;a;b;c;d;e;f;g;h;i\n",
    "a long line": f"9,tonsil,X,1,60,{'x' * (2 << 20)},\n",
    "a wide line": f"9,tonsil,X{',' * 6_000_000}\n",
}


@pytest.mark.parametrize("before_add", [True, False])
@pytest.mark.parametrize("odd", ODD_ROWS)
def test_one_row_however_odd_and_wherever_it_is_changes_no_other_patient(site, odd, before_add):
    for place in (0, 4, 5):
        lines = HEADER, *ROWS[:place], ODD_ROWS[odd], *ROWS[place:]
        site.write(*(lines if before_add else (HEADER, *ROWS)))
        assert site.add().status == 0
        site.write(*lines)
        assert {name: found for name, found in site.read().items() if name in RIGHT} == RIGHT


def test_a_note_with_a_line_break_and_a_comma_makes_no_patient(site):
    site.write("patient_id,note,psa,dose\n", 'a,"seen twice\nlost, then found",1,2\n')
    site.add()
    assert site.read() == {"a": {"psa": 1, "dose": 2}}


def test_two_stray_quotation_marks_do_not_swallow_the_rows_between_them(site):
    site.write("patient_id,psa,dose,note\n", 'a,1,2,"seen\n', "b,1,2,\n", 'c,1,2,lost"\n')
    site.add()
    found = site.read()
    assert found["b"] == found["c"] == {"psa": 1, "dose": 2}


@pytest.mark.parametrize("start", ["Patient,psa,dose,\np1,none,none,ID\n", "ID,psa,dose,\nX,none,none,MRN\n"])
def test_a_better_name_for_the_ids_in_a_patients_row_does_not_make_it_the_header(site, start):
    site.write(start, "p2,1,2,\n")
    site.add()
    assert site.read()["p2"] == {"psa": 1, "dose": 2}


@pytest.mark.parametrize("said", ["patient_id", "ID", "pseudonym", "Nr.", "Unnamed: 0_level_1"])
def test_a_row_of_units_may_describe_the_id_column(site, said):
    site.write("patient_id,psa,dose\n", f"{said},,cGy\n", "a,1,200\n")
    site.add()
    assert site.read() == {"a": {"psa": 1, "dose": 2}}


@pytest.mark.parametrize(("units_row", "dose"), [("true", 2), ("false", 200)])
def test_a_row_that_may_be_the_units_or_a_patient_is_the_admins_to_settle(site, units_row, dose):
    site.write("patient_id,psa,dose\n", "Initialen,,cGy\n", "a,1,200\n")
    refused = site.add()
    assert (refused.status, "units_row" in refused.err) == (2, True)
    (site.data / "cohort.toml").write_text(f"table.units_row = {units_row}")
    site.add()
    assert site.read()["a"] == {"psa": 1, "dose": dose}


def test_rows_that_a_trailing_separator_makes_look_like_footnotes_are_all_read(site):
    site.write("site,patient_id,psa,dose,\n", *(f"floor of mouth,{n},4.512,{60 + n},\n" for n in range(1, 6)))
    site.add()
    assert site.read() == RIGHT


def test_the_last_patients_row_does_not_decide_whether_the_table_can_be_read(site):
    site.write(HEADER)
    assert site.add().status == 0
    assert site.read() == {}


def test_a_studys_id_headers_do_not_choose_the_id_column(site):
    site.write("patient_id,course,psa,dose\n", "a,1,1,1\n", "a,2,1,1\n", "b,3,1,1\n")
    site.add()
    found = site.read(TableSchema(columns=COLUMNS, id_headers=("course",)))
    assert list(found) == ["a", "b"]
    assert 'row 3: the ID "a" is also in row 2' in found["a"]


def test_the_id_column_stays_until_the_site_itself_names_another(site):
    site.write("mrn,psa,dose\n", "m,1,2\n")
    assert 'the column "mrn" of table.csv' in site.add().out
    site.write("Exported today\n\n", "patient_id;dose;mrn;psa\r\n", "p;2,5;m;1\r\n")
    (site.data / "clinical.csv").write_text("patient_id,psa,dose\nq,1,1\n")
    assert site.read() == {"m": {"psa": 1, "dose": 2.5}}
    (site.data / "cohort.toml").write_text("table.units_row = false")
    assert list(site.read()) == ["m"]
    (site.data / "cohort.toml").write_text('table.id = "patient_id"')
    assert list(site.read()) == ["p"]
    assert site.listed()["id_column"] == "patient_id"


@pytest.mark.parametrize(
    "changed", ["id,psa,dose\n,,cGy\nm,1,200\n", "mrn,psa,dose\n,,Gy\nm,1,2\n", "mrn,psa,dose\nm,1,2\n"]
)
def test_a_header_that_no_longer_fits_asks_for_the_cohort_to_be_added_again(site, changed):
    site.write("mrn,psa,dose\n", ",,cGy\n", "m,1,200\n")
    site.add()
    site.write("mrn,psa,dose\n", "n,1,100\n", ",,cGy\n", "m,1,200\n")
    assert site.read() == {"m": {"psa": 1, "dose": 2}, "n": {"psa": 1, "dose": 1}}
    site.write(changed)
    with pytest.raises(InputError, match="rtfed client add"):
        site.read()
    site.add()
    assert site.read() == {"m": {"psa": 1, "dose": 2}}


def test_a_row_of_units_that_was_not_there_at_first_converts_nothing(site):
    site.write(HEADER, *ROWS)
    site.add()
    site.write(HEADER, ",,,,cGy,,\n", *ROWS)
    assert site.read() == RIGHT


def test_a_sheet_is_read_whichever_patients_are_on_it(site):
    book = openpyxl.Workbook()
    for sheet, patient_id in ((book.active, "a"), (book.create_sheet("South"), "dose")):
        sheet.append(["id", "psa", "dose"])
        sheet.append([patient_id, 1, 2])
    book.active.append(["b", "=1+1", 2, *[None] * 5000, "far away"])
    book.save(site.data / "table.xlsx")
    site.add()
    found = site.read()
    assert found["a"] == found["dose"] == {"psa": 1, "dose": 2}
    assert "no stored result" in found["b"]


def test_respelt_rows_and_files_are_one_patient(site):
    for patient_id, folder in (("007", "a"), ("HN-8", "b"), ("hn8", "c"), ("9", "d")):
        site.dicom(patient_id, folder)
    site.write("patient_id,psa,dose\n", "7.0,1,2\n", "HN8,1,2\n", "9,1,2\n", "09,3,4\n")
    site.add()
    found = site.read()
    assert list(found) == ["007", "9", "HN-8"]
    assert found["007"] == {"psa": 1, "dose": 2}
    assert 'the ID "09" is also in row 4, as "9"' in found["9"]
    assert '2 sets of files for this patient, under "HN-8" and "hn8"' in found["HN-8"]
    visits = added_cohort(site.home, "c").records(TableSchema(columns=COLUMNS, rows_by="psa"))[1].load().rows
    assert [visit["dose"] for visit in visits] == [2, 4]
    measured = json.loads(site.rtfed("dvh", site.data, "--json").out)
    assert [patient["id"] for patient in measured] == ["007", "9", "HN-8", "hn8"]


def openkbp_folder(site):
    (site.data / "pt_1").mkdir()
    (site.data / "pt_1" / "voxel_dimensions.csv").write_text("3\n3\n3\n")
    (site.data / "pt_1" / "dose.csv").symlink_to("nowhere")


def damaged_neighbour(site):
    content = (site.dicom("outsider-1", "x") / "RD.dcm").read_bytes()
    shutil.rmtree(site.data / "x")
    (site.data / "batch" / "RD.other.dcm").write_bytes(content.partition(b"outsider-1")[0])


STRAYS = {
    "a folder in OpenKBP's layout": openkbp_folder,
    "one of OpenKBP's files": lambda site: (site.data / "PTV70.csv").write_text(",data\n0,\n"),
    "a CSV file": lambda site: (site.data / "dvh.csv").write_text("dose,volume\n1,100\n"),
    "a damaged file in a shared folder": damaged_neighbour,
}


@pytest.mark.parametrize("before_add", [True, False])
@pytest.mark.parametrize("stray", STRAYS)
def test_one_patients_odd_files_neither_hide_nor_change_another(site, stray, before_add):
    site.dicom("a", "batch")
    site.write("patient_id,psa,dose\n", "a,1,2\n")
    for step in (STRAYS[stray], Site.add) if before_add else (Site.add, STRAYS[stray]):
        step(site)
    assert site.read()["a"] == {"psa": 1, "dose": 2}


def test_a_damaged_file_in_a_folder_named_for_a_patient_is_theirs_whoever_else_is_there(site):
    folder = site.dicom("kept-7", "KEPT-007")
    (folder / "RD.boost.dcm").write_bytes((folder / "RD.dcm").read_bytes().partition(b"kept-7")[0])
    site.dicom("guest", "KEPT-007/guest")
    shutil.move(folder / "guest" / "RS.dcm", folder / "RS.guest.dcm")
    site.add()
    found = site.read(TableSchema())
    assert "RD.boost.dcm is damaged" in found["kept-7"]
    assert found["guest"] == {}


def test_the_cap_is_declared_and_never_follows_the_cohorts_size(site):
    site.write("patient_id\n", *(f"{n}\n" for n in range(201)))
    assert (site.add().status, site.listed()["cap"]) == (0, 2000)
    site.dicom("1", "1")
    refused = site.add()
    assert (refused.status, "--most-patients 500" in refused.err) == (2, True)
    site.add("--most-patients", 300)
    site.add()
    assert (site.listed()["cap"], site.listed()["layout"]) == (300, "DICOM")


def test_a_table_that_comes_later_is_settled_at_its_first_use(site):
    site.dicom("m", "m")
    site.write("Fall,psa,dose\n")
    assert (done := site.add()).status == 0
    assert "cannot be read yet" in done.out
    assert site.read(TableSchema()) == {"m": {}}
    site.write("mrn,psa,dose\n", "m,1,2\n")
    assert site.read() == {"m": {"psa": 1, "dose": 2}}
    assert (site.listed()["id_column"], site.listed()["cap"]) == ("mrn", 200)


def first_format(site):
    site.home.mkdir()
    cohorts = {"c": {"path": str(site.table), "settings_folder": None}}
    (site.home / "cohorts.json").write_text(json.dumps({"format": 1, "cohorts": cohorts}))


def test_a_cohort_of_the_first_format_is_settled_and_stored_at_its_first_use(site):
    first_format(site)
    site.write("mrn,psa,dose\n", "m,1,2\n")
    assert list(site.read()) == ["m"]
    assert json.loads((site.home / "cohorts.json").read_text())["format"] == 3
    site.write("patient_id,mrn,psa,dose\n", "p,m,1,2\n")
    assert list(site.read()) == ["m"]


def test_a_site_that_relied_on_a_studys_id_headers_is_told_the_setting(site):
    first_format(site)
    site.write("Fall,psa,dose\n", "m,1,2\n")
    study = TableSchema(columns=COLUMNS, id_headers=("Fall",))
    with pytest.raises(InputError, match=r'in cohort.toml: id = .*id_headers, here "Fall", do not count'):
        site.read(study)
    (site.data / "cohort.toml").write_text('table.id = "Fall"')
    assert list(site.read(study)) == ["m"]
