import pickle  # noqa: TID251 - as worker processes pass records on
import shutil

import pydicom
import pytest
from pydicom.uid import DeflatedExplicitVRLittleEndian, ExplicitVRLittleEndian

from rtfed.readers.dicom import discovery
from rtfed.schema.patient import Unusable


def test_files_are_found_by_content_whatever_their_names_and_grouped_by_patient(export):
    export.whole("a/b/c/")
    export.whole("a/other_", PatientID="../Zoë|2")
    (export.folder / "a/notes.txt").write_text("not DICOM")
    (export.folder / "a/empty").touch()
    export.save("a/screenshot", "CT", SOPClassUID="1.2.840.10008.5.1.4.1.1.7", PatientID="p3")
    records = export.records()
    assert set(records) == {"p1", "../Zoë|2"}
    assert pickle.loads(pickle.dumps(records["../Zoë|2"])).load().imaging.fractions == 10  # noqa: S301
    assert export.notes == []


@pytest.mark.parametrize("implicit", [True, False])
def test_files_without_preamble_or_file_meta_are_read(export, implicit):
    for path in export.whole():
        dataset = pydicom.dcmread(path)
        dataset.preamble = None
        del dataset.file_meta
        dataset.save_as(path, implicit_vr=implicit, little_endian=True)
        assert path.read_bytes().startswith(b"\x08\x00")
    assert export.dvh().mean_gy == pytest.approx(30, abs=0.001)


@pytest.mark.parametrize("syntax", [ExplicitVRLittleEndian, DeflatedExplicitVRLittleEndian])
def test_other_transfer_syntaxes_give_the_same_dose(export, syntax):
    export.whole(syntax=syntax)
    assert export.dvh().mean_gy == pytest.approx(30, abs=0.001)


def test_a_file_that_is_there_twice_or_exported_twice_counts_once(export):
    export.structures(), export.plan()
    shutil.copy(export.dose("one", beams=[1], times=0.5), export.folder / "copy")
    for name, syntax in (("two", ExplicitVRLittleEndian), ("again", pydicom.uid.ImplicitVRLittleEndian)):
        export.dose(name, beams=[2], times=0.5, syntax=syntax, SeriesInstanceUID=f"1.{len(name)}")
    export.structures(name="rs again", syntax=ExplicitVRLittleEndian)
    assert export.dvh().mean_gy == pytest.approx(30, abs=0.001)


def test_different_doses_with_one_uid_are_not_taken_for_copies(export):
    export.structures(), export.plan()
    export.dose("one", SOPInstanceUID="1.5"), export.dose("two", SOPInstanceUID="1.5", times=0.9)
    with pytest.raises(Unusable, match=r"2 different doses.*one.*two"):
        export.load()


@pytest.mark.parametrize("patient_id", ["", None])
def test_a_file_without_a_patient_is_reported_and_not_used(export, patient_id):
    export.whole()
    export.dose("nameless", PatientID=patient_id, times=2)
    assert export.dvh().mean_gy == pytest.approx(30, abs=0.001)
    assert "no patient ID in nameless" in export.notes[0]


def test_a_file_cut_before_its_id_is_laid_to_the_patient_in_its_folder_and_to_no_other(export):
    export.whole("one/")
    cut = export.whole("two/", PatientID="p2")[2]
    cut.write_bytes(cut.read_bytes().partition(b"p2")[0])
    (export.folder / "three").mkdir()
    shutil.copy(cut, export.folder / "three/lost")
    records = export.records()
    assert records["p1"].load().imaging.dose is not None
    with pytest.raises(Unusable, match=r"two.rd is damaged"):
        records["p2"].load()
    assert len(export.notes) == 1
    assert "lost is damaged" in export.notes[0]


def test_an_unreadable_dcm_file_stops_only_a_patient_who_lacks_something(export):
    dose = export.whole()[2]
    (export.folder / "x.dcm").touch()
    assert "x.dcm is damaged: it is empty" in export.load().notes[0]
    dose.unlink()
    with pytest.raises(Unusable, match=r"x\.dcm is damaged"):
        export.load()


def test_the_stamp_changes_with_the_patients_own_files_and_settings_only(export):
    export.whole()
    first = export.records()["p1"].stamp
    export.whole("other/", PatientID="p2")
    assert export.records()["p1"].stamp == first != export.records("sum")["p1"].stamp
    export.dose(times=1.1)
    assert export.records()["p1"].stamp != first


def test_marks_find_a_patient_again_under_new_uids_and_ignore_a_shared_dose_uid(export):
    def patient(name, half, times, dose_uid):
        export.structures([("Box", export.box(half=half))], f"{name}s", PatientID=name, SOPInstanceUID=f"1.{ord(name)}")
        export.dose(f"{name}d", times, plan=None, PatientID=name, SOPInstanceUID=dose_uid)
        return export.records()[name].load().marks

    first = patient("a", 10, 1, "1.7")
    assert not first & patient("b", 9, 1.1, "1.7")
    assert first & patient("c", 8, 1, "1.8")
    assert first & patient("d", 10, 1.2, "1.9")
    assert "1.97" in first


def test_a_large_export_is_searched_in_other_processes_with_the_same_result(export, monkeypatch):
    export.whole()
    alone = export.records()["p1"].stamp
    monkeypatch.setattr(discovery, "MANY_FILES", 1)
    assert export.records()["p1"].stamp == alone
