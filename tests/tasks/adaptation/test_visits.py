import csv

import numpy as np
import pydicom
import pytest

from rtfed.dosimetry import radiomics
from rtfed.dosimetry.grid import Grid, Volume
from rtfed.phantoms.dicom import write_dicom
from rtfed.schema.patient import Imaging, Patient, Structure, VoxelRegion

GRID = Grid((10, 10, 20), (2.5, 2.5, 2.5))
TUMOUR = np.s_[3:7, 3:7, 3:7]
needs_radiomics = pytest.mark.skipif(not radiomics.installed(), reason="needs the radiomics extra")


def region(box):
    return VoxelRegion(np.arange(np.prod(GRID.shape)).reshape(GRID.shape)[box].ravel())


def export(folder, dose_gy=None, fractions=None):
    """The right lung holds the tumour and gets the prescribed dose; the left one, as large, gets none."""
    values = np.zeros(GRID.shape)
    values[..., :10] = dose_gy or 0
    structures = (
        Structure("GTV", None, region(TUMOUR)),
        Structure("PTV", "PTV", region(np.s_[2:8, 2:8, 2:8]), dose_gy or 60),
        Structure("Lung_R", "Lung_R", region(np.s_[1:9, 1:9, 1:9])),
        Structure("Lung_L", "Lung_L", region(np.s_[1:9, 1:9, 11:19])),
    )
    dose = Volume(GRID, values) if dose_gy else None
    write_dicom(Patient("p1", Imaging(GRID, structures, dose=dose, fractions=fractions)), folder)


def add_pet(folder, suv):
    frame = pydicom.dcmread(folder / "RS.dcm").ReferencedFrameOfReferenceSequence[0].FrameOfReferenceUID
    shared = {
        **{"SOPClassUID": pydicom.uid.PositronEmissionTomographyImageStorage, "Modality": "PT", "PatientID": "p1"},
        **{"FrameOfReferenceUID": frame, "SeriesInstanceUID": "1.2.3", "CorrectedImage": ["ATTN", "DECY"]},
        **{"Units": "GML", "SUVType": "BW", "RescaleSlope": 0.001, "RescaleIntercept": 0, "DecayCorrection": "START"},
        **{"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "PixelSpacing": [2.5, 2.5]},
    }
    for layer, values in enumerate(suv):
        dataset = pydicom.Dataset()
        dataset.update(shared | {"SOPInstanceUID": f"1.2.4.{layer}", "ImagePositionPatient": [0, 0, 2.5 * layer]})
        dataset.set_pixel_data((1000 * values).astype(np.uint16), "MONOCHROME2", 16)
        dataset.save_as(folder / f"PT{layer}.dcm", enforce_file_format=True)


def made(rtfed, tmp_path, *options):
    finished = rtfed("visits", tmp_path, "--csv", tmp_path / "out.csv", *options)
    assert finished.status == 0, finished.err
    return {row["week"]: row for row in csv.DictReader((tmp_path / "out.csv").read_text().splitlines())}


def test_geuds_add_up_period_by_period_in_eqd2_and_join_the_blood_table(rtfed, tmp_path):
    export(tmp_path / "week-0", 72, 30)
    export(tmp_path / "week-4", 35, 10)
    (tmp_path / "blood.csv").write_text("patient_id;week;IL-4;pneumonitis\np1;2;7,5;\np1;6;;yes\n")
    rows = made(rtfed, tmp_path, "--table", tmp_path / "blood.csv")
    assert [row["dose_per_fraction"] for row in rows.values()] == ["2.4", "2.4", "3.5", ""]
    irradiated = (8**3 - 4**3) / (2 * 8**3 - 4**3)
    for name, share, ratio_gy in (("tumour_geud", 1, 10), ("lung_geud", irradiated, 4)):
        periods_gy = [share * 10 * dose * (dose + ratio_gy) / (2 + ratio_gy) for dose in (0, 2.4, 2.4, 3.5)]
        assert [float(row[name]) for row in rows.values()] == pytest.approx(np.cumsum(periods_gy), rel=0.002)
    assert (rows["2"]["il4"], rows["6"]["pneumonitis"]) == ("7.5", "1.0")


@needs_radiomics
def test_the_pet_columns_of_two_slabs_of_uptake_are_those_of_the_formulas(rtfed, tmp_path):
    export(tmp_path / "week-0", 72, 30)
    export(tmp_path / "week-4")
    suv = np.ones(GRID.shape)
    suv[TUMOUR] = np.array([10.1, 6.1, 10.1, 2.0])[:, None, None]
    add_pet(tmp_path / "week-4", suv)
    rows = made(rtfed, tmp_path)
    # In a slab of 4 x 4, an axis has 4 runs of one length, and a diagonal 2, 2, 2 and 1 of four lengths.
    # In the 9 directions that cross the slabs, each of the 48 voxels is a run.
    non_uniformity = (2 * 12**2 / 12 + 2 * (3 * 6**2 + 3**2) / 21 + 9 * 48**2 / 48) / 13
    found = [float(rows["4"][name]) for name in ("mtv", "glszm_gln", "glrlm_rln")]
    assert found == pytest.approx([48 * 2.5**3 / 1000, (2**2 + 1**2) / 3, non_uniformity], rel=1e-5)
    assert list(rows) == ["0", "2", "4"]
    assert rows["4"]["dose_per_fraction"] == rows["0"]["mtv"] == ""


def test_a_missing_tumour_is_named_and_no_file_is_overwritten(rtfed, tmp_path):
    export(tmp_path / "week-0", 72, 30)
    finished = rtfed("visits", tmp_path, "--csv", tmp_path / "out.csv", "--tumour", "GTVp")
    assert (finished.status, 'week 0: there is no structure "GTVp"' in finished.err) == (2, True)
    (tmp_path / "out.csv").write_text("mine")
    assert rtfed("visits", tmp_path, "--csv", tmp_path / "out.csv").status == 2
    assert (tmp_path / "out.csv").read_text() == "mine"
