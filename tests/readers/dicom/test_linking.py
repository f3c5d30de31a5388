import pytest

from rtfed.readers.dicom.patients import DoubtfulDose
from rtfed.schema.patient import Unusable


def gy(value):
    return pytest.approx(value, abs=0.001)


def with_boost(export, status, boost_status, **dose):
    export.structures([("PTV", export.box())])
    export.plan("main", status=status), export.dose()
    export.plan("boost", "1.3.3", boost_status, fractions=5, gy=15), export.dose("rd2", 0.5, "1.3.3", **dose)


def test_references_pick_among_structure_sets_in_one_frame(export):
    export.whole()
    export.structures([("Old", export.box())], "a", SOPInstanceUID="1.9")
    patient = export.load()
    assert [structure.name for structure in patient.imaging.structures] == ["Box"]
    assert patient.notes == ()


def test_broken_references_fall_back_on_the_frame_of_reference_and_say_so(export):
    export.structures(SOPInstanceUID="1.8"), export.plan(uid="1.9"), export.dose()
    patient = export.load()
    assert patient.imaging.fractions == 10
    assert ["linked by frame of reference" in note for note in patient.notes] == [True, True]
    export.structures(name="second", SOPInstanceUID="1.7")
    with pytest.raises(Unusable, match="2 structure sets"):
        export.load()


@pytest.mark.parametrize("with_plan", [True, False])
def test_a_dose_in_another_frame_of_reference_is_never_laid_over_the_structures(export, with_plan):
    export.structures(), export.dose(FrameOfReferenceUID="1.9")
    if with_plan:
        export.plan()
    with pytest.raises(Unusable, match="frame of reference"):
        export.load()


def test_structures_alone_load_with_the_prescription_in_their_name(export):
    export.structures([("PTV_7000", export.box()), ("L Parotid", export.box(x=30)), ("BODY", export.box(half=50))])
    imaging = export.load().imaging
    assert (imaging.dose, imaging.fractions) == (None, None)
    assert [target.prescription_gy for target in imaging.targets] == [70]
    assert imaging.organ("Parotid_L").name == "L Parotid"
    assert imaging.body is imaging.structures[2].region


def test_the_working_grid_covers_the_structures_and_ignores_the_dose(export):
    export.structures([("Far", export.box(x=100))])
    alone = export.load().imaging
    export.plan(), export.dose()
    assert export.load().imaging.grid == alone.grid
    centres = alone.grid.voxels_to_mm(alone.structures[0].region.voxels(alone.grid))
    assert centres.mean(axis=0) == pytest.approx([0, 0, 100], abs=1.3)
    assert len(centres) * alone.grid.voxel_cc == pytest.approx(7.2, rel=0.05)


def test_the_only_approved_plan_is_used(export):
    with_boost(export, "UNAPPROVED", "APPROVED")
    assert export.dvh().mean_gy == gy(15)
    assert '"boost" (approved) is used' in export.load().notes[0]


@pytest.mark.parametrize("status", ["APPROVED", "UNAPPROVED"])
def test_two_equal_plans_leave_the_patient_out_with_both_named(export, status):
    with_boost(export, status, status)
    with pytest.raises(Unusable, match=r'"boost".*"main".*cohort\.toml'):
        export.load()


def test_the_settings_choose_a_plan_or_a_sum_across_grids(export):
    with_boost(export, "APPROVED", "APPROVED", pixel_mm=(2, 2.5))
    assert export.dvh(("Boost",)).mean_gy == gy(15)
    for use in ("sum", ("main", "boost")):
        assert (export.dvh(use).mean_gy, export.dvh(use).max_gy) == (gy(45), pytest.approx(1.5 * 35.7, abs=0.1))
    imaging = export.load("sum").imaging
    assert (imaging.fractions, imaging.targets[0].prescription_gy) == (15, 45)
    with pytest.raises(Unusable, match='"replan", and no plan has that label'):
        export.load(("replan",))


def test_plans_on_different_scans_are_not_added(export):
    with_boost(export, "APPROVED", "APPROVED", FrameOfReferenceUID="1.9")
    with pytest.raises(Unusable, match="different scans"):
        export.load("sum")


def test_a_trial_plans_dose_never_stands_in_for_the_approved_plans(export):
    with_boost(export, "APPROVED", "UNAPPROVED")
    (export.folder / "rd").unlink()
    with pytest.raises(Unusable, match='none of "main"'):
        export.load()


def test_a_planning_systems_own_sum_is_used_for_its_plans(export):
    export.structures(), export.plan(), export.plan("boost", "1.3.3", fractions=5)
    export.dose(DoseSummationType="MULTI_PLAN", ReferencedRTPlanSequence=export.refer(export.PLAN, "1.3.3"))
    assert export.load().imaging.fractions == export.load("sum").imaging.fractions == 15


def test_beams_are_added_only_when_complete_and_never_to_the_plan_dose(export):
    export.structures(), export.plan(), export.dose("b1", 0.5, beams=[1])
    with pytest.raises(Unusable, match="beam 2 is missing"):
        export.load()
    export.dose("b2", 0.4, beams=[2])
    assert export.dvh().mean_gy == gy(27)
    export.dose()
    assert export.dvh().mean_gy == gy(30)


def test_beams_without_their_plan_are_doubtful(export):
    export.structures(), export.dose("b1", 0.5, beams=[1])
    with pytest.raises(DoubtfulDose, match="whether all beams are there"):
        export.load()


@pytest.mark.parametrize("times", [1, 0.1])
def test_a_fraction_dose_becomes_the_whole_course_by_the_prescription(export, times):
    export.structures(), export.plan(), export.dose(times=times, DoseSummationType="FRACTION")
    assert export.dvh().mean_gy == gy(30)
    assert "FRACTION" in export.load().notes[0]


@pytest.mark.parametrize(
    ("label", "prescribed_gy"), [("FRACTION", None), ("FRACTION", 10), ("PLAN", 15), ("PLAN", None)]
)
def test_a_dose_that_may_be_one_fraction_is_kept_from_studies_and_offered_as_stored(export, label, prescribed_gy):
    export.structures(), export.plan(gy=prescribed_gy), export.dose(times=0.1, DoseSummationType=label)
    with pytest.raises(DoubtfulDose, match="one fraction") as doubt:
        export.load()
    assert doubt.value.patient.imaging.dose.values.mean() == gy(3)
