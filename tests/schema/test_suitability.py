from dataclasses import replace

import numpy as np
import pytest

from rtfed.dosimetry.grid import Grid
from rtfed.schema.patient import Imaging, Structure, Unusable, VoxelRegion
from rtfed.schema.suitability import suitable_targets

GRID = Grid((60, 1, 1), (10, 10, 10))
CENTIMETRES = {
    "Lungs": range(0, 22),
    "Esophagus": range(0, 26),
    "SpinalCord": range(0, 38),
    "Larynx": range(27, 30),
    "Parotid_L": range(34, 39),
    "Brainstem": range(38, 44),
    "OpticChiasm": range(44, 45),
    "Brain": range(40, 54),
}
NECK_STUDY = ["Brainstem", "SpinalCord", "Esophagus", "Parotid_L", "Larynx"]


def patient(target, organs=CENTIMETRES):
    """A column of voxels from the lungs to the top of the head."""
    structures = [Structure(name, name, VoxelRegion(np.array(CENTIMETRES[name]))) for name in organs]
    return Imaging(GRID, (*structures, Structure("PTV", "PTV", VoxelRegion(np.array(target)), 60.0)))


@pytest.mark.parametrize("target", [range(21, 36), range(27, 31), range(28, 43)], ids=["neck", "larynx", "nasopharynx"])
def test_contours_of_neighbouring_sites_do_not_turn_a_neck_patient_away(target):
    assert [found.name for found in suitable_targets(patient(target), NECK_STUDY, [60])] == ["PTV"]


@pytest.mark.parametrize(
    ("imaging", "site"),
    [
        (patient(range(8, 16)), "thorax"),
        (patient(range(8, 16), ["Lungs", "Esophagus", "SpinalCord"]), "thorax"),
        (patient(range(44, 51)), "brain"),
    ],
)
def test_sharing_organs_and_a_prescription_does_not_make_a_neck_patient(imaging, site):
    with pytest.raises(Unusable, match=f"another body site.* of the {site} "):
        suitable_targets(imaging, NECK_STUDY, [60])


def test_a_neck_patient_is_not_one_for_a_brain_study():
    with pytest.raises(Unusable, match="of the head and neck"):
        suitable_targets(patient(range(24, 38)), ["Brainstem", "OpticChiasm"], [60])


def test_a_neck_patient_without_targets_is_asked_for_them():
    imaging = patient(range(24, 38))
    with pytest.raises(Unusable, match="no target"):
        suitable_targets(replace(imaging, structures=imaging.structures[:-1]), NECK_STUDY, [60])
