"""Real exports and published benchmarks, against the answers that come with them."""

import csv
import shutil

import numpy as np
import pydicom
import pytest

from rtfed.readers.dicom.discovery import find_records
from rtfed.readers.dicom.doses import read_dose
from rtfed.schema.cohort_settings import CohortSettings
from rtfed.schema.patient import Unusable


def imaging_of(path):
    [record] = find_records(path, CohortSettings())
    return record.load().imaging


def inside(imaging, volume):
    return volume.values.ravel()[imaging.structures[0].region.voxels(volume.grid)]


@pytest.mark.parametrize(("spacings", "allowed"), [(("02",), 0), (("10", "20", "30"), 2)], ids=["Test 1", "Test 2"])
def test_nelms_values_more_than_3_percent_off(dicom_data, spacings, allowed):
    folder, errors, regions = dicom_data("nelms"), [], {}
    for row in csv.DictReader((folder / "analytical_points.csv").read_text().splitlines()):
        name, grid, across = row["Structure name"], row["Dose Voxel (mm)"], "AP" in row["Gradient direction"]
        if row["Structure Shift"] != "0" or "x" in grid or name.split("_")[1] not in spacings:
            continue
        if name not in regions:
            regions[name] = imaging_of(folder / "structures" / f"{name}.dcm").structures[0].region
        dose = read_dose(folder / "dose" / f"Linear_{'AntPost' if across else 'SupInf'}_{grid}mm_Aligned.dcm")
        dvh = regions[name].dvh(dose)
        ours = [dvh.min_gy, dvh.max_gy, dvh.mean_gy, *dvh.dose_at_percent_gy([99, 95, 5, 1]), dvh.dose_at_cc_gy(0.03)]
        theirs = [float(row[key]) / 100 for key in ("Dmin", "Dmax", "Dmean", "D99", "D95", "D5", "D1", "D0.03cc")]
        errors += [*np.divide(ours, theirs) - 1, *[dvh.volume_cc / float(row["Total Volume (cc)"]) - 1] * across]
    assert len(errors) == 255
    assert np.count_nonzero(~(np.abs(errors) <= 0.03)) <= allowed


@pytest.fixture(scope="module")
def breast(dicom_data):
    imaging = imaging_of(dicom_data("eclipse-breast"))
    return {structure.name: structure.region.dvh(imaging.dose) for structure in imaging.structures}


@pytest.mark.parametrize(
    ("name", "volume_cc", "mean_gy"),
    [
        ("Lt Lung", 2008.95, 0.904),
        ("Heart", 437.46, 0.643),
        ("Breast", 396.23, 5.609),
        ("Tumor Bed Block", 62.88, 14.260),
        ("Tumor Bed", 12.81, 14.286),
    ],
)
def test_the_breast_plan_agrees_with_eclipse(breast, name, volume_cc, mean_gy):
    assert breast[name].volume_cc == pytest.approx(volume_cc, rel=0.02)
    assert breast[name].mean_gy == pytest.approx(mean_gy, rel=0.02, abs=0.02)


def test_the_body_has_the_volume_of_its_contours_and_agrees_with_eclipse_above_1_gy(breast, dicom_data):
    """Eclipse's own histogram holds 6% less than these contours enclose, all of it at low doses."""
    folder = dicom_data("eclipse-breast")
    area_mm2 = 0
    for contour in pydicom.dcmread(folder / "rtss.dcm").ROIContourSequence[0].ContourSequence:
        x, y, _ = np.reshape(contour.ContourData, (-1, 3)).T
        area_mm2 += abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2
    assert breast["BODY"].volume_cc == pytest.approx(area_mm2 * 3 / 1000, rel=0.001)
    eclipse_cc = np.array(pydicom.dcmread(folder / "rtdose.dcm").DVHSequence[0].DVHData)[1::2]
    assert breast["BODY"].cc_at_dose([1, 5, 10]) == pytest.approx(eclipse_cc[[100, 500, 1000]], rel=0.02)
    assert "Areola" not in breast


def test_each_pet_variant_gives_the_phantoms_suv_or_is_refused_by_name(dicom_data):
    read, refused = [], {}
    for folder in sorted(dicom_data("suv-dro").glob("DRO_?_?")):
        imaging = imaging_of(folder)
        try:
            read.append(np.percentile(inside(imaging, imaging.load_pet()), [0, 50, 100]))
        except Unusable as fault:
            refused[folder.name] = str(fault)
    assert np.array(read) == pytest.approx(np.tile([0.2, 1, 4], (16, 1)), abs=0.005)
    assert "SUV by BSA (CM2ML) is rounded" in refused["DRO_2_3"]


def test_a_clinical_tumour_has_the_voxels_of_its_published_masks(dicom_data):
    ct, pet = (imaging_of(dicom_data("tcia-rtstruct") / "STS_002" / name) for name in ("CT", "PET"))
    assert (len(inside(ct, ct.load_ct())), len(inside(pet, pet.load_pet()))) == (17_090, 555)
    assert ct.structures[0].region.volume_cc == pytest.approx(53.3, rel=0.02)


def test_oncentras_beams_add_up_without_its_empty_fourth_dose(dicom_data):
    imaging = imaging_of(dicom_data("oncentra-phantom"))
    assert (imaging.dose.values.max(), imaging.fractions) == (pytest.approx(17.170, abs=0.001), 5)


def test_feet_first_and_headerless_doses_are_read(dicom_data):
    folder = dicom_data("pymedphys-dose")
    feet_first = read_dose(folder / "RD.TBB_feet_in_supine.dcm")
    assert (feet_first.values.max(), feet_first.grid.origin_mm[0]) == pytest.approx((1.622, -100), abs=0.001)
    spacing_mm = read_dose(folder / "rtdose_non_square_pixels.dcm").grid.spacing_mm
    assert spacing_mm == pytest.approx((1.01974, 1.03125, 1.00789), abs=1e-5)


@pytest.mark.parametrize("name", ["rtdose.dcm", "rtdose_expb.dcm", "rtdose_rle.dcm"])
def test_a_relative_dose_is_refused_and_each_encoding_read_once_it_says_gy(dicom_data, tmp_path, name):
    with pytest.raises(Unusable, match="RELATIVE"):
        read_dose(path := shutil.copy(dicom_data("pydicom-rt") / name, tmp_path))
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes().replace(b"RELATIVE", b"GY      "))
    assert read_dose(path).values.max() == pytest.approx(1.254, abs=0.001)
