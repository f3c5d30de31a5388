import numpy as np
import pytest

from rtfed.dosimetry.grid import Grid
from rtfed.errors import InputError
from rtfed.schema.cohort_settings import StructureMapping, read_settings
from rtfed.schema.patient import Imaging, Structure, Unusable, VoxelRegion


def imaging(names, mapping=None, patient="a", **plan):
    roles = StructureMapping(**mapping or {}).resolve(patient, names, **plan)
    region = VoxelRegion(np.array([0]))
    structures = (Structure(n, r.standard_name, region, r.prescription_gy) for n, r in zip(names, roles, strict=True))
    return Imaging(Grid((1, 1, 1), (1, 1, 1)), tuple(structures))


def prescriptions(*arguments, **options):
    return {target.name: target.prescription_gy for target in imaging(*arguments, **options).targets}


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


def test_a_prescription_comes_from_the_mapping_then_the_plan_then_the_name():
    names = ["PTV70", "PTV60", "PTV50", "PTV70_opt", "CTV70"]
    found = prescriptions(names, {"names": {"PTV70": 66}}, planned_gy={0: 1.0, 1: 59.4, 4: 70.0}, plan_gy=80.0)
    assert found == {"PTV70": 66, "PTV60": 59.4, "PTV50": 50}


def test_the_plans_one_prescription_goes_only_to_a_lone_target():
    assert prescriptions(["Tumor Bed", "Heart"], {"names": {"Tumor Bed": "target"}}, plan_gy=14.0) == {"Tumor Bed": 14}
    with pytest.raises(Unusable, match='"PTV_low" may be a target'):
        prescriptions(["PTV70", "PTV_low"], plan_gy=70.0)


@pytest.mark.parametrize(
    ("mapping", "external", "body"), [({}, [], 2), ({}, [0], 0), ({}, [0, 2], 2), ({"Skin": "body"}, [0], 1)]
)
def test_one_roi_is_the_body(mapping, external, body):
    roles = StructureMapping(names=mapping).resolve("a", ["Umriss", "Skin", "BODY", "Body-PTV"], external=external)
    assert [i for i, role in enumerate(roles) if role.is_body] == [body]


def test_settings_lie_beside_the_data_unless_a_folder_is_named(tmp_path):
    (other := tmp_path / "other").mkdir()
    (tmp_path / "cohort.toml").write_text('[plans]\nuse = "sum"\n[plans.patients]\n007 = ["A", "B"]')
    plans = read_settings(tmp_path / "table.csv").plans
    assert (plans.choice("007"), plans.choice("7")) == (("A", "B"), "sum")
    assert read_settings(tmp_path, other).plans.choice("007") == "approved"


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("structures.toml", "[names]\nPTV = 7000", "from 1 to 150 Gy"),
        ("structures.toml", '[names]\nx = "left something"', "expected a TG-263 name"),
        ("structures.toml", '[names]\nx = "Parotid"', "Parotid_L or Parotid_R"),
        ("structures.toml", '[names]\nx = "Heart"\nX = "Liver"', "listed twice"),
        ("cohort.toml", '[table]\ndate_ordr = "day-first"', 'Did you mean "date_order"'),
        ("cohort.toml", '[table]\nencoding = "klingon"', "expected an encoding"),
        ("cohort.toml", '[plans]\nuse = "Boost"', "list of plan labels"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_file_and_cause(tmp_path, file, text, message):
    (tmp_path / file).write_text(text)
    with pytest.raises(InputError, match=f"{file}.*{message}"):
        read_settings(tmp_path)


def test_a_name_that_may_be_a_target_is_not_silently_passed_over():
    roles = StructureMapping().resolve("id", ["PTV56", "Tonsil PTV 70", "PTV56_opt"])
    assert [(role.standard_name, role.prescription_gy) for role in roles] == [("PTV", 56), ("PTV", None), (None, None)]
