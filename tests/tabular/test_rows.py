"""DVH columns, on a dose that rises evenly from 0 to 60 Gy through each structure."""

import numpy as np
import pytest

from rtfed.dosimetry.grid import Grid, Volume
from rtfed.schema.patient import Imaging, Patient, Structure, Unusable, VoxelRegion
from rtfed.tabular.rows import decoded, row_of
from rtfed.tabular.settings import Columns
from rtfed.tasks.survival.features import rescaled

GRID = Grid((1, 2, 6000), (1.0, 1.0, 10.0))
RAMP = np.linspace(0, 60, 6000)


def patient(factor=1.0, clinical=None):
    first, second = VoxelRegion(np.arange(6000)), VoxelRegion(np.arange(6000, 12000))
    structures = (
        Structure("mandible", "Bone_Mandible", first),
        Structure("left lung", "Lung_L", first),
        Structure("right lung", "Lung_R", second),
        Structure("PTV60", "PTV", first, 60),
    )
    dose = Volume(GRID, factor * np.array([[RAMP, 0 * RAMP]]))
    return Patient("p", Imaging(GRID, structures, dose=dose, fractions=30), clinical or {})


def value(name, unit, who):
    declared = Columns(
        table={"columns": {name: {"type": "number", "unit": unit, "range": (0, 9000), "optional": True}}}
    )
    return row_of(who, declared, needed=frozenset({name})).values[0]


@pytest.mark.parametrize(
    ("name", "unit", "expected"),
    [
        ("Mandible:D30%", "Gy", 42),
        ("Mandible:D30%", "cGy", 4200),
        ("Mandible:D6cc", "Gy", 54),
        ("Mandible:V45Gy", "cc", 15),
        ("Mandible:gEUD(2)", "Gy", 60 / 3**0.5),
        ("Mandible:mean EQD2(3)", "Gy", (3 * 30 + 1200 / 30) / 5),
        ("PTV:max BED(10)", "Gy", 72),
        ("Lungs:V20Gy", "%", 100 / 3),
        ("Lungs:mean", "Gy", 15),
        ("Lungs:volume", "cc", 120),
    ],
)
def test_a_dvh_column_is_what_the_formula_gives(name, unit, expected):
    assert value(name, unit, patient()) == pytest.approx(expected, rel=2e-3)


def test_the_table_comes_before_the_dose_and_a_patient_with_neither_is_left_out():
    assert value("Heart:mean", "Gy", patient(clinical={"Heart:mean": 7.0})) == 7
    with pytest.raises(Unusable, match="Heart:mean is not in the table, and no structure is Heart"):
        value("Heart:mean", "Gy", patient())


def test_a_name_that_is_no_metric_is_refused():
    with pytest.raises(ValueError, match="D30%, D2cc"):
        value("Heart:D30", "Gy", patient())


def test_rescaled_dvh_columns_are_those_of_the_rescaled_dose():
    declared = Columns(dvh_sets=["PTV"])
    before, after = (decoded(row_of(patient(factor), declared), declared) for factor in (1, 0.8))
    del before["PTV:mean BED(10)"], after["PTV:mean BED(10)"]  # Here the dose per fraction changes, too.
    assert rescaled(before, 0.8) == pytest.approx(after, abs=0.1)
