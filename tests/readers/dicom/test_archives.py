import pickle  # noqa: TID251 - as worker processes pass records on
import shutil
import struct
import tempfile
import tracemalloc
import zipfile

import psutil
import pytest

from rtfed.readers.cohort import find_files
from rtfed.readers.dicom import archives
from rtfed.schema.cohort_settings import CohortSettings
from rtfed.schema.patient import Unusable
from rtfed_client.cohorts import add_cohort


def zipped(target, paths, method=zipfile.ZIP_DEFLATED, folder=""):
    with zipfile.ZipFile(target, "w", method) as archive:
        for path in paths:
            archive.writestr(folder + path.name, path.read_bytes())
            path.unlink()
    return target


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("folder", ["", "a/b/", "../../", "C:\\up\\"])
def test_a_zipped_patient_is_read_and_leaves_nothing_on_disk_or_open(export, monkeypatch, method, folder):
    monkeypatch.setattr(tempfile, "tempdir", str(export.folder))
    zipped(export.folder / "B.zip", [*export.whole(), *export.series()], method, folder)
    before = set(export.folder.parent.rglob("*"))
    imaging = pickle.loads(pickle.dumps(export.records()["p1"])).load().imaging  # noqa: S301
    assert imaging.structures[0].region.dvh(imaging.dose).mean_gy == pytest.approx(30, abs=0.001)
    assert imaging.load_ct().values[:, 0, 0].tolist() == [-3, 0, 3]
    assert set(export.folder.parent.rglob("*")) == before
    assert not [file for file in psutil.Process().open_files() if file.path.endswith(".zip")]


def test_a_zip_may_be_the_cohort_and_hold_a_zip_for_each_patient(export):
    inner = [zipped(export.folder / f"{name}.zip", export.whole(PatientID=name)) for name in ("p1", "p2")]
    cohort = zipped(export.folder / "cohort.zip", inner)
    assert [record.load().imaging.fractions for record in find_files(cohort, CohortSettings())] == [10, 10]
    zipped(export.folder / "outer.zip", [cohort])
    assert export.records() == {}
    assert "p1.zip is past the limit for zips in zips" in export.notes[0]


def test_a_site_counts_and_lists_zipped_patients(export, tmp_path_factory):
    export.whole("a/"), zipped(export.folder / "B.zip", export.whole(PatientID="p2"))
    added = add_cohort(tmp_path_factory.mktemp("home"), "c", export.folder, None, None)
    assert (added.patients, sorted(added.cohort.patient_ids())) == (2, ["p1", "p2"])


def test_a_zip_beside_its_unpacked_files_counts_once(export):
    zipped(export.folder / "B.zip", export.whole())
    export.whole()
    assert export.dvh().mean_gy == pytest.approx(30, abs=0.001)


def test_a_new_zip_under_the_old_name_is_read_anew(export):
    zipped(export.folder / "B.zip", export.whole())
    old = export.records()["p1"]
    zipped(export.folder / "B.zip", [export.structures(), export.plan(), export.dose(times=1.1)])
    assert (export.dvh().mean_gy, export.records()["p1"].stamp != old.stamp) == (pytest.approx(33, abs=0.001), True)
    with pytest.raises(Unusable, match="changed while it was read"):
        old.load()


def test_a_changed_pixel_is_noticed_by_the_zips_checksum(export):
    paths = [export.structures(), export.plan(), export.dose(pixel_mm=(1, 1))]
    content = bytearray(zipped(export.folder / "B.zip", paths, zipfile.ZIP_STORED).read_bytes())
    content[-1000] ^= 1
    (export.folder / "B.zip").write_bytes(content)
    with pytest.raises(Unusable, match=r"B\.zip.rd is damaged: it cannot be unpacked"):
        export.load()


def patched(path, offset, layout, value):
    """Changes one field of the first entry in the zip's directory."""
    content = bytearray(path.read_bytes())
    struct.pack_into(layout, content, content.index(b"PK\1\2") + offset, value)
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: patched(path, 24, "<I", 2 << 30), "limit of 1024 MB for one file"),
        (lambda path: patched(path, 24, "<I", 900 << 20), "limit of 200 times its own size"),
        (lambda path: patched(path, 8, "<H", 1), "has a password"),
        (lambda path: patched(path, 10, "<H", zipfile.ZIP_BZIP2), "another method"),
        (lambda path: path.write_bytes(path.read_bytes()[:-40]), "cannot be unpacked"),
        (lambda path: shutil.move(path, path.with_suffix(".7z")), "not a zip"),
    ],
)
def test_an_archive_that_cannot_be_read_is_named_at_once_and_costs_nobody_else(export, spoil, message):
    export.whole("a/")
    spoil(zipped(export.folder / "B.zip", export.whole(PatientID="p2")))
    tracemalloc.start()
    found, peak = export.records(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (list(found), peak < 5 << 20) == (["p1"], True)
    assert message in export.notes[0]


@pytest.mark.parametrize("limit", ["MAX_MEMBERS", "MAX_DIRECTORY_BYTES", "MAX_UNPACKED_BYTES"])
def test_a_zip_past_a_limit_is_refused(export, monkeypatch, limit):
    zipped(export.folder / "B.zip", export.whole())
    monkeypatch.setattr(archives, limit, 2)
    assert export.records() == {}
    assert "past the limit" in export.notes[0]


def test_the_limits_hold_for_a_zip_with_all_the_zips_in_it(export, monkeypatch):
    inner = [zipped(export.folder / f"{name}.zip", export.whole(PatientID=name)) for name in ("p1", "p2")]
    zipped(export.folder / "cohort.zip", inner)
    monkeypatch.setattr(archives, "MAX_MEMBERS", 6)
    assert export.records() == {}
    assert "cohort.zip unpacks past the limit of 6 files" in export.notes[0]


def test_a_zip_without_dicom_is_named_and_a_workbook_is_not(export):
    for name in ("kbp.zip", "clinical.xlsx"):
        (export.folder / "dose.csv").write_text(",data\n")
        zipped(export.folder / name, [export.folder / "dose.csv"])
    assert export.records() == {}
    assert ["kbp.zip holds no DICOM" in note for note in export.notes] == [True]
