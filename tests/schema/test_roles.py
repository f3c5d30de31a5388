import numpy as np
import pytest

from rtfed.dosimetry.grid import Grid
from rtfed.schema.cohort_settings import StructureMapping
from rtfed.schema.patient import Imaging, Structure, Unusable, VoxelRegion
from rtfed.schema.roles import roles_of


def imaging(names, mapping=None, patient="a"):
    organs, region = roles_of(patient, names, StructureMapping(**mapping or {})).organs, VoxelRegion(np.array([0]))
    structures = (Structure(name, organ, region) for name, organ in zip(names, organs, strict=True))
    return Imaging(Grid((1, 1, 1), (1, 1, 1)), tuple(structures))


@pytest.mark.parametrize("rival", ["L parotid old", "Parotis li", "Parotid_L"])
def test_two_candidates_cost_only_a_study_that_needs_that_organ(rival):
    patient = imaging(["Parotid_L", rival, "Cord"])
    assert patient.organ("SpinalCord").name == "Cord"
    with pytest.raises(
        Unusable, match=rf'two structures could be Parotid_L \("Parotid_L", "{rival}"\).*structures.toml'
    ):
        patient.organ("Parotid_L")


def test_an_old_contour_alone_is_not_the_organ():
    assert imaging(["L parotid old"]).organ("Parotid_L") is None


def test_the_patients_entry_beats_the_cohorts_which_beats_the_rules():
    names = ["Parotid_L", "Speicheldr  LI", "mine"]
    mapping = {"names": {"speicheldr li": "parotid left"}, "patients": {"b": {"mine": "Parotid_L"}}}
    assert imaging(names, mapping, "a").organ("Parotid_L").name == "Speicheldr  LI"
    assert imaging(names, mapping, "b").organ("Parotid_L").name == "mine"
    assert imaging(names, {"names": {"Parotid_L": "ignore"}}).organ("Parotid_L") is None


def test_a_tg263_name_outside_the_rules_is_found_by_its_spelling():
    assert imaging(["LN_Neck_II_L"]).organ("LN_Neck_II_L").name == "LN_Neck_II_L"


@pytest.mark.parametrize(
    ("mapping", "external", "body"), [({}, [], 2), ({}, [0], 0), ({}, [0, 2], 2), ({"Skin": "body"}, [0], 1)]
)
def test_one_roi_is_the_body(mapping, external, body):
    assert roles_of("a", ["Umriss", "Skin", "BODY", "Body-PTV"], StructureMapping(names=mapping), external).body == body
