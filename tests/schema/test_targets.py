"""A high-dose cube inside a larger elective one, on voxels of 2.5 mm."""

from dataclasses import replace

import numpy as np
import pytest

from rtfed.anatomy.names import standard_name
from rtfed.dosimetry.grid import Grid
from rtfed.report.targets import target_lines
from rtfed.schema.cohort_settings import StructureMapping
from rtfed.schema.patient import Imaging, Patient, Unusable, VoxelRegion
from rtfed.schema.targets import Drawn, Planned, decide_targets

GRID = Grid((40, 40, 40), (2.5, 2.5, 2.5))


def cube(first, stop):
    return np.arange(40**3).reshape(GRID.shape)[first:stop, first:stop, first:stop].ravel()


HIGH, LOW, NODE = cube(15, 25), cube(8, 32), cube(34, 39)
RING = np.setdiff1d(cube(12, 28), HIGH)


def drawn(name, voxels, roi_type="", planned_gy=None):
    return Drawn(name, VoxelRegion(voxels), standard_name(name), roi_type, planned_gy)


PTV70, PTV56 = drawn("PTV70", HIGH, "PTV"), drawn("PTV56", LOW, "PTV")


def imaging(*structures, levels=(), at_points=False, fractions=(), names=None, own=None):
    mapping = StructureMapping(names=names or {}, patients={"a": own or {}, "b": {"PTV70": 10}})
    decided, verdicts = decide_targets("a", structures, GRID, mapping, Planned({}, levels, at_points, fractions))
    return Imaging(GRID, decided, target_verdicts=verdicts)


def targets(*structures, **more):
    return {target.name: target.prescription_gy for target in imaging(*structures, **more).targets}


@pytest.mark.parametrize(
    "lower",
    [
        drawn("PTV_5600-03", LOW),
        drawn("PTV56-PTV70", np.setdiff1d(LOW, HIGH)),
        drawn("PTV56_eval", LOW),
        drawn("zPTV56", LOW),
        drawn("PTV56_AJ", LOW),
        drawn("PTV56_30", LOW),
        drawn("PTV56+3mm", LOW),
        drawn("PTV_low", LOW),
        drawn("PTV 3mm", LOW),
        drawn("PTV_low", RING, "CONTROL"),
        drawn("PTV_all", np.union1d(HIGH, NODE)),
        drawn("Larynx PTV 56", NODE),
        drawn("PTV56", LOW, "CONTROL"),
        drawn("PTV56", LOW, "ORGAN"),
        drawn("PTV56_rim", cube(14, 26)),
        drawn("Elective", LOW, "PTV"),
        drawn("Elective", LOW, "CTV", planned_gy=56),
        drawn("CTV56", LOW),
    ],
    ids=lambda lower: f"{lower.name} {lower.roi_type}",
)
def test_a_target_that_the_accepted_ones_do_not_cover_stops_the_patient_until_one_setting_settles_it(lower):
    with pytest.raises(Unusable, match=r"may be a target.*structures\.toml") as stop:
        targets(PTV70, lower)
    assert str(stop.value).startswith(f'"{lower.name}"')
    assert targets(PTV70, lower, names={lower.name: 56}) == {"PTV70": 70, lower.name: 56}
    assert targets(PTV70, lower, names={lower.name: "ignore"}) == {"PTV70": 70}


@pytest.mark.parametrize("higher", [drawn("PTV70_eval", HIGH), drawn("Boost", HIGH, "PTV"), drawn("PTV_AJ", HIGH)])
def test_a_lower_target_does_not_cover_what_may_be_its_boost(higher):
    with pytest.raises(Unusable, match=f'"{higher.name}" may be a target'):
        targets(PTV56, higher)


@pytest.mark.parametrize(
    "helper",
    [
        drawn("PTV70_WALL", RING, "CONTROL"),
        drawn("PTV70_WALL", np.setdiff1d(cube(2, 38), HIGH)),
        drawn("PTV70_xyz", RING, "CONTROL"),
        drawn("Ring", np.setdiff1d(cube(2, 38), LOW), "PTV"),
        drawn("PTV56+10mm", cube(4, 36), "PTV"),
        drawn("PTV56_opt", cube(7, 33)),
        drawn("PTV56-PTV70", np.setdiff1d(LOW, HIGH), "PTV"),
        drawn("PTV_all", LOW),
        drawn("PTV70_AJ", cube(16, 24)),
        drawn("CTV70", cube(16, 24), "PTV"),
        drawn("Prostate", cube(16, 24), planned_gy=70),
    ],
    ids=lambda helper: f"{helper.name} {helper.roi_type}",
)
def test_rings_and_copies_that_the_targets_account_for_are_ignored_and_listed(helper):
    found = imaging(PTV70, PTV56, helper, levels=(70, 56))
    assert {target.name: target.prescription_gy for target in found.targets} == {"PTV70": 70, "PTV56": 56}
    used, ignored = target_lines(Patient("a", found))
    assert used.startswith('Targets used: "PTV70" at 70 Gy (its name gives its dose); "PTV56" at 56 Gy')
    assert ignored.startswith(f'Targets ignored: "{helper.name}" (')


def test_an_organ_without_the_target_and_a_gtv_are_not_asked_about():
    assert targets(PTV70, drawn("Rectum-PTV", NODE, "PTV"), drawn("GTV_50", NODE, "GTV")) == {"PTV70": 70}


def test_a_type_that_every_structure_has_says_nothing():
    assert targets(drawn("PTV70", HIGH, "ORGAN"), drawn("Heart", NODE, "ORGAN")) == {"PTV70": 70}


@pytest.mark.parametrize(
    ("structures", "cause"),
    [
        ((drawn("PTV1_70", HIGH), drawn("PTV2_70", RING)), '"PTV2_70".*a shell around "PTV1_70"'),
        ((drawn("PTV56", HIGH), drawn("PTV70", LOW)), '"PTV56".*wholly within targets of a higher dose'),
        ((PTV70, drawn("PTV70_WALL", RING, "PTV", planned_gy=70)), '"PTV70_WALL" may be a target'),
        ((PTV70, drawn("PTV70_WALL", NODE)), '"PTV70_WALL" may be a target'),
    ],
)
def test_a_shape_that_contradicts_its_name_stops_the_patient(structures, cause):
    with pytest.raises(Unusable, match=cause):
        targets(*structures)


def test_an_elective_target_may_have_a_hole_for_its_boost():
    assert targets(PTV70, drawn("PTV56", RING)) == {"PTV70": 70, "PTV56": 56}


@pytest.mark.parametrize("plan", [{"planned_gy": 66}, {}], ids=["tied to the structure", "for the site"])
@pytest.mark.parametrize("names", [{}, {"PTV70": 70}], ids=["name", "mapping"])
def test_neither_a_name_nor_the_cohorts_mapping_beats_the_plan_but_the_patients_own_entry_does(plan, names):
    target = replace(PTV70, **plan)
    with pytest.raises(Unusable, match=r'"PTV70" is a target in doubt: .*70 Gy, but the plan.* 66 Gy'):
        targets(target, levels=(66,), names=names)
    assert targets(target, levels=(66,), names=names, own={"PTV70": 70}) == {"PTV70": 70}
    assert targets(target, levels=(66,), names={"PTV70": "target"}) == {"PTV70": 66}


def test_a_dose_given_after_reading_settles_the_doubt_and_the_page_still_tells_of_the_plan():
    found = imaging(PTV70, levels=(66,))
    given = replace(found, structures=(replace(found.structures[0], prescription_gy=70),))
    assert [target.prescription_gy for target in given.targets] == [70]
    assert "the plan prescribes 66 Gy" in target_lines(Patient("a", given))[0]


def test_a_name_may_round_the_plans_dose_and_a_calculated_point_dose_contradicts_nothing():
    assert targets(drawn("PTV60", HIGH, planned_gy=59.4), levels=(59.4,)) == {"PTV60": 59.4}
    assert targets(PTV70, levels=(73.1387,), at_points=True) == {"PTV70": 70}
    with pytest.raises(Unusable, match="the plan prescribes 66 Gy"):
        targets(PTV70, levels=(66,), at_points=True)


def test_a_prescription_without_a_target_stops_the_patient():
    with pytest.raises(Unusable, match="also prescribes 56 Gy, which no target has"):
        targets(PTV70, drawn("Elective", LOW), levels=(70, 56))
    assert targets(PTV70, drawn("Elective", LOW), levels=(70, 56), names={"Elective": 56})["Elective"] == 56


def test_a_plan_may_name_the_organ_around_its_target_but_not_a_lesion_elsewhere():
    site = drawn("Breast", LOW, "GTV", planned_gy=70)
    assert (targets(site, levels=(70,)), targets(PTV70, site, levels=(70,))) == ({}, {"PTV70": 70})
    with pytest.raises(Unusable, match='"Node" may be a target: the plan prescribes 70 Gy to it'):
        targets(PTV70, drawn("Node", NODE, planned_gy=70), levels=(70,))


def test_the_plans_own_word_makes_a_target_of_an_odd_name():
    assert targets(PTV70, drawn("PTV_5600-03", LOW, planned_gy=56)) == {"PTV70": 70, "PTV_5600-03": 56}


def test_the_plans_one_prescription_goes_only_to_a_lone_target():
    assert targets(drawn("Tumor Bed", HIGH), levels=(14,), names={"Tumor Bed": "target"}) == {"Tumor Bed": 14}
    with pytest.raises(Unusable, match='"PTV_low" may be a target'):
        targets(PTV70, drawn("PTV_low", LOW), levels=(70,))


def test_an_organ_less_a_target_that_is_not_there_may_be_that_target():
    assert targets(PTV70, drawn("Rectum-PTV70", NODE)) == {"PTV70": 70}
    with pytest.raises(Unusable, match='"Prostate-PTV56" may be a target'):
        targets(PTV70, drawn("Prostate-PTV56", NODE, "PTV"))


def test_a_copy_of_a_boost_is_ignored_only_beside_a_boost():
    copy = drawn("PTV_boost_eval", HIGH)
    assert targets(PTV70, PTV56, copy) == {"PTV70": 70, "PTV56": 56}
    with pytest.raises(Unusable, match="whether it is a boost"):
        targets(PTV56, copy)


def test_the_only_ptv_may_have_an_unknown_word_if_its_type_and_the_plan_vouch_for_it():
    odd = drawn("PTV_Mediastinal_mass", HIGH, "PTV")
    assert targets(odd, drawn("Ring", RING, "PTV"), levels=(20,)) == {odd.name: 20}
    for structures in (
        [replace(odd, roi_type="")],
        [odd, drawn("PTV_xyz", NODE, "PTV")],
        [odd, drawn("PTV_eval", LOW)],
    ):
        with pytest.raises(Unusable, match="may be a target"):
            targets(*structures, levels=(20,))


def test_a_bare_number_after_the_dose_counts_as_fractions_only_where_nothing_speaks_against_it():
    assert targets(drawn("PTV70_30", HIGH), drawn("PTV56_30", LOW), fractions=(30,)) == {"PTV70_30": 70, "PTV56_30": 56}
    assert targets(drawn("PTV70_35", HIGH)) == {"PTV70_35": 70}
    for name, beside, fractions in (("PTV70_30", [], ()), ("PTV70_35", [], (33,)), ("PTV70_35", [PTV70], (35,))):
        with pytest.raises(Unusable, match=f'"{name}" may be a target'):
            targets(drawn(name, LOW), *beside, fractions=fractions)


@pytest.mark.parametrize(("name", "gy"), [("PTV50_4", 50.4), ("PTV_594", 59.4), ("PTV 8", 8), ("PTV_16", 16)])
def test_a_number_that_is_no_usual_dose_is_understood_only_as_the_plans(name, gy):
    assert targets(drawn(name, HIGH), levels=(gy,)) == {name: gy}


def test_a_number_that_nothing_explains_is_never_accepted_silently():
    with pytest.raises(Unusable, match='"PTV_10" may be a target'):
        targets(drawn("PTV_10", HIGH), levels=(60,))
    (verdict,) = imaging(drawn("PTV_10", HIGH, "PTV"), levels=(60,)).target_verdicts
    assert (verdict.status, "not understood" in verdict.why) == ("used", True)


def test_a_plan_with_an_integrated_boost_may_be_prescribed_to_its_lower_target():
    assert targets(PTV70, PTV56, levels=(56,)) == {"PTV70": 70, "PTV56": 56}
    for lower in (PTV56, drawn("PTV66", LOW)):
        with pytest.raises(Unusable, match="the plan prescribes 66 Gy"):
            targets(PTV70, lower, levels=(66,))
