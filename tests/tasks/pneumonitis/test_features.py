from dataclasses import replace

import numpy as np
import pytest

from rtfed.dosimetry.grid import Grid, Volume
from rtfed.errors import InputError
from rtfed.phantoms.thorax import make_thorax, write_cohort
from rtfed.readers.cohort import find_patients
from rtfed.schema.patient import Imaging, Patient, Structure, Unusable, VoxelRegion
from rtfed.studies.registry import changed, load_study, settings_of
from rtfed.tasks.pneumonitis.features import features_of

STUDY = load_study("pneumonitis")
GRID = Grid((10, 10, 20), (5.0, 4.0, 3.0))


def settings(**changes):
    return settings_of(changed(STUDY, settings={"dosiomics": False, **changes}))


def patient(*structures, dose_grid=GRID):
    """Each structure is a name and a range of columns. The dose in Gy is twice the column's number."""
    columns = np.indices(GRID.shape)[2]
    regions = [
        Structure(name, name, VoxelRegion(np.flatnonzero((first <= columns) & (columns < end))))
        for name, first, end in structures
    ]
    dose = Volume(dose_grid, 2.0 * np.indices(dose_grid.shape)[2])
    return Patient("one", Imaging(GRID, tuple(regions), dose=dose), {"pneumonitis": 1.0})


def mean_dose_gy(features):
    return features.dose_gy.sum(dtype=float) / features.organ.sum(dtype=float)


@pytest.mark.parametrize("model", ["small", "paper"])
def test_the_box_keeps_the_volume_and_the_mean_dose_of_both_lungs(model):
    chosen = settings(model=model)
    found = features_of(patient(("Lung_R", 0, 6), ("Lung_L", 4, 12), ("Heart", 12, 20)), chosen, labelled=True)
    assert found.organ.sum(dtype=float) * chosen.network.voxel_mm**3 == pytest.approx(1200 * 60, rel=1e-3)
    assert mean_dose_gy(found) == pytest.approx(11, rel=1e-3)
    assert found.regional[1] == pytest.approx(2 / 12)


def test_the_tumour_is_taken_out_only_if_the_study_says_so():
    one = patient(("Lungs", 0, 12), ("GTVp", 8, 14), ("GTV+5mm", 0, 14))
    means = [mean_dose_gy(features_of(one, settings(without_tumour=out), labelled=True)) for out in (False, True)]
    assert means == pytest.approx([11, 7], rel=1e-3)


@pytest.mark.parametrize(
    ("one", "changes", "reason"),
    [
        (patient(("Lung_L", 0, 6)), {}, "not contoured whole"),
        (patient(("Lungs", 0, 20), dose_grid=replace(GRID, shape=(10, 10, 15))), {}, "misses 25%"),
        (patient(("Lungs", 0, 20)), {"extent_mm": [80, 80, 40]}, "33% of the organ lies outside"),
        (patient(("Lungs", 0, 20)), {"without_tumour": True}, "no structure is named GTV"),
    ],
)
def test_a_patient_whose_lung_dose_would_be_wrong_is_left_out_with_the_reason(one, changes, reason):
    with pytest.raises(Unusable, match=reason):
        features_of(one, settings(**changes), labelled=True)


@pytest.mark.parametrize("changes", [{"endpoint": "smoker"}, {"predictors": ["pneumonitis"]}, {"predictors": ["agee"]}])
def test_a_study_cannot_predict_from_its_outcome_or_from_an_unknown_column(changes):
    with pytest.raises(InputError, match="outcome"):
        settings(**changes)


def test_a_phantom_read_from_dicom_and_a_table_is_the_same_patient(tmp_path):
    write_cohort(tmp_path, 1, seed=3)
    (record,) = find_patients(tmp_path, columns=STUDY.table)
    read, made = (features_of(one, settings(), labelled=True) for one in (record.load(), make_thorax(3, 1)))
    assert read.organ == pytest.approx(made.organ, abs=2e-3)
    assert read.regional == pytest.approx(made.regional, abs=0.02)
    assert (read.clinical.tolist(), read.event) == (made.clinical.tolist(), made.event)
    assert len({one.column for one in settings().inputs}) == 15
