"""Whole courses. The default dose has a mean of 30 Gy in the box, and a peak of 42 Gy."""

import numpy as np
import pydicom
import pytest
from pydicom.uid import RTIonPlanStorage

from rtfed.readers.dicom.linking import SeveralPlans
from rtfed.readers.dicom.patients import DoubtfulDose
from rtfed.schema.patient import Unusable

BOOST = "1.3.3"


def gy(value):
    return pytest.approx(value, abs=0.01)


def group(export, number, fractions, beams=(1, 2), beam_gy=None, **values):
    named = [export.item(ReferencedBeamNumber=beam, BeamDose=beam_gy) for beam in beams]
    return export.item(
        FractionGroupNumber=number, NumberOfFractionsPlanned=fractions, ReferencedBeamSequence=named, **values
    )


def targets(export, *doses_gy, **values):
    return [
        export.item(DoseReferenceNumber=number, DoseReferenceType="TARGET", TargetPrescriptionDose=dose_gy, **values)
        for number, dose_gy in enumerate(doses_gy, 1)
    ]


def of_group(export, number):
    [reference] = export.refer(export.PLAN)
    reference.ReferencedFractionGroupSequence = [export.item(ReferencedFractionGroupNumber=number)]
    return {"ReferencedRTPlanSequence": [reference]}


def related(export, relationship):
    other = export.item(ReferencedSOPInstanceUID=export.PLAN, RTPlanRelationship=relationship)
    return {"ReferencedRTPlanSequence": [other]}


def spot(export, name, plan, peak_gy, centre_mm, half_mm=20):
    """A dose that falls off within 8 mm of a point on the x axis."""
    axis = np.arange(-half_mm, half_mm + 0.1, 2)
    z, y, x = np.meshgrid(axis, axis, axis + (centre_mm if half_mm < 20 else 0), indexing="ij")
    values = export.pixels(1e5 * peak_gy * np.exp(-(z**2 + y**2 + (x - centre_mm) ** 2) / 12), 32)
    corner = [x.min(), y.min(), z.min()]
    export.dose(name, 1, plan, pixel_mm=(2, 2), offsets=axis + half_mm, ImagePositionPatient=corner, **values)


# Prescriptions


@pytest.mark.parametrize(
    ("listed_gy", "fractions", "beam_gy", "levels_gy"),
    [
        ((60, 12, 12, 12, 12, 12), 30, None, (60,)),
        ((60, 40, 20), 30, None, (60,)),
        ((70, 56, 14, 14, 14, 14, 14), 35, None, (70, 56)),
        ((70, 63, 56), 35, 1, (70, 63, 56)),
        ((81.6, 60), 68, None, (81.6, 60)),
        ((30, 30), 30, None, (60,)),
        ((2,), 30, None, (60,)),
        ((8,), 5, 4, (40,)),
        ((8,), 5, None, (8,)),
        ((60,), 30, 30, (60,)),
    ],
)
def test_shares_and_single_fractions_give_the_total_prescription(export, listed_gy, fractions, beam_gy, levels_gy):
    groups = [group(export, 1, fractions, beam_gy=beam_gy)]
    export.structures(), export.plan(FractionGroupSequence=groups, DoseReferenceSequence=targets(export, *listed_gy))
    assert export.load().course.levels_gy == levels_gy


@pytest.mark.parametrize(
    ("listed_gy", "counts", "beam_gy", "levels_gy"),
    [
        ((50, 10), (25, 5), None, (60,)),
        ((10, 50.4), (28, 5), None, (60.4,)),
        ((60, 50, 10), (25, 5), None, (60, 50)),
        ((60,), (25, 5), 1, (60,)),
        ((60, 50), (25, 5), 1, (60, 50)),
        ((60, 50), (15, 15), None, (60, 50)),
        ((45, 15), (25, 5), None, ()),
    ],
)
def test_the_phases_of_a_plan_add_up_where_that_is_certain(export, listed_gy, counts, beam_gy, levels_gy):
    groups = [group(export, number, count, beam_gy=beam_gy) for number, count in enumerate(counts, 1)]
    export.structures(), export.plan(FractionGroupSequence=groups, DoseReferenceSequence=targets(export, *listed_gy))
    course = export.load().course
    assert (course.levels_gy, course.fractions, len(course.phases)) == (levels_gy, sum(counts), 2)


def test_groups_that_name_their_own_prescriptions_add_up(export):
    named = [[export.item(ReferencedDoseReferenceNumber=number)] for number in (1, 2)]
    groups = [group(export, n, count, ReferencedDoseReferenceSequence=named[n - 1]) for n, count in ((1, 25), (2, 5))]
    export.structures(), export.plan(FractionGroupSequence=groups, DoseReferenceSequence=targets(export, 45, 15))
    assert [phase.prescribed_gy for phase in export.load().course.phases] == [45, 15]
    assert export.load().course.levels_gy == (60,)


def test_a_total_that_each_plan_states_is_not_added_to_itself(export):
    export.structures([("PTV", export.box())]), export.dose(), export.dose("rd2", 0.2, BOOST)
    export.plan("main", gy=36, roi=1, FractionGroupSequence=[group(export, 1, 15, beam_gy=1)])
    export.plan("boost", BOOST, gy=36, roi=1, FractionGroupSequence=[group(export, 1, 3, beam_gy=1)])
    assert (export.dvh("sum").mean_gy, export.load("sum").imaging.targets[0].prescription_gy) == (gy(36), 36)


# Modality and technique


@pytest.mark.parametrize(
    ("radiation", "points", "rotation", "maker", "words"),
    [
        ("PHOTON", 2, "NONE", "", "photon, conformal"),
        ("ELECTRON", 2, "NONE", "", "electron, conformal"),
        ("PHOTON", 40, "NONE", "", "photon, IMRT"),
        ("PHOTON", 40, "CW", "", "photon, VMAT"),
        ("PHOTON", 2, "CC", "", "photon, conformal-arc"),
        ("PHOTON", 40, "CW", "TomoTherapy Incorporated", "photon, helical"),
    ],
)
def test_the_course_has_the_radiation_and_technique_of_the_treating_beams(
    export, radiation, points, rotation, maker, words
):
    beams = [
        export.item(
            BeamNumber=number,
            RadiationType=radiation,
            Manufacturer=maker,
            NumberOfControlPoints=points,
            BeamLimitingDeviceSequence=[export.item(RTBeamLimitingDeviceType="MLCX")],
            ControlPointSequence=[export.item(GantryRotationDirection=rotation), export.item(ControlPointIndex=1)],
        )
        for number in (1, 2)
    ]
    setup = export.item(BeamNumber=3, RadiationType="PHOTON", NumberOfControlPoints=2, TreatmentDeliveryType="SETUP")
    export.structures(), export.plan(BeamSequence=[*beams, setup])
    assert str(export.load().course) == f'"rp", {words}, 30 Gy in 10 fractions'


def protons(export):
    beams = [export.item(BeamNumber=number, RadiationType="PROTON", ScanMode="MODULATED") for number in (1, 2)]
    export.plan(SOPClassUID=RTIonPlanStorage, IonBeamSequence=beams)


def photons(export):
    export.plan(BeamSequence=[export.item(BeamNumber=number, RadiationType="PHOTON") for number in (1, 2)])


def test_protons_take_the_effective_dose_and_photons_the_physical_unless_the_site_says_otherwise(export):
    export.structures(), export.dose(DoseType="PHYSICAL"), export.dose("rbe", 1.1, DoseType="EFFECTIVE")
    protons(export)
    assert (export.dvh().mean_gy, export.dvh(dose_type="physical").mean_gy) == (gy(33), gy(30))
    assert str(export.load().course) == '"rp", proton, scanned, 30 Gy in 10 fractions (effective dose)'
    photons(export)
    assert (export.dvh().mean_gy, export.dvh(dose_type="effective").mean_gy) == (gy(30), gy(33))
    (export.folder / "rp").unlink()
    with pytest.raises(Unusable, match="dose_type"):
        export.load()


def test_an_eqd2_of_photons_is_not_taken_for_their_dose(export):
    export.structures(), photons(export), export.dose(times=1.2, DoseType="EFFECTIVE")
    with pytest.raises(DoubtfulDose, match="EQD2"):
        export.load()
    assert export.dvh(dose_type="effective").mean_gy == gy(36)


# Part of a course


@pytest.fixture
def two_groups(export):
    """30 Gy in 15 fractions, and 12 Gy in 6."""
    groups = [group(export, 1, 15), group(export, 2, 6, beams=(3, 4))]
    export.structures(), export.plan(FractionGroupSequence=groups, DoseReferenceSequence=targets(export, 30, 12))
    return export


@pytest.mark.parametrize(
    ("label", "times"),
    [("FRACTION", (1, 0.4)), ("PLAN", (1, 0.4)), ("FRACTION", (1 / 15,) * 2), ("FRACTION_SESSION", (1 / 15,) * 2)],
)
def test_the_doses_of_fraction_groups_are_added_each_over_its_own_fractions(two_groups, label, times):
    for number in (1, 2):
        two_groups.dose(f"g{number}", times[number - 1], DoseSummationType=label, **of_group(two_groups, number))
    assert (two_groups.dvh().mean_gy, two_groups.load().imaging.fractions) == (gy(42), 21)


@pytest.mark.parametrize(("label", "number"), [("FRACTION", 1), ("PLAN", 1), ("PLAN", None), ("FRACTION", None)])
def test_one_of_two_fraction_groups_is_not_taken_for_the_course(two_groups, label, number):
    two_groups.dose(times=0.8, DoseSummationType=label, **of_group(two_groups, number))
    with pytest.raises(DoubtfulDose, match=r"group 2|one phase|whole course"):
        two_groups.load()


def test_a_plan_dose_that_names_one_group_is_doubtful_while_that_group_alone_could_give_its_peak(export):
    export.structures(), export.dose(**of_group(export, 1))
    peak_gy = export.load().imaging.dose.values.max()
    prescribed = targets(export, round(float(peak_gy)))
    export.plan(FractionGroupSequence=[group(export, 1, 14), group(export, 2, 1)], DoseReferenceSequence=prescribed)
    with pytest.raises(DoubtfulDose, match="names only some of the plan's fraction groups"):
        export.load()
    export.plan(FractionGroupSequence=[group(export, 1, 11), group(export, 2, 4)], DoseReferenceSequence=prescribed)
    assert export.dvh().mean_gy == gy(30)


@pytest.mark.parametrize("listed_gy", [(42,), (33, 9)])
@pytest.mark.parametrize("times", [(1, 0.4), (1 / 15, 1 / 15)])
def test_the_plans_total_tells_what_its_groups_doses_are(two_groups, listed_gy, times):
    groups = [group(two_groups, 1, 15), group(two_groups, 2, 6)]
    two_groups.plan(FractionGroupSequence=groups, DoseReferenceSequence=targets(two_groups, *listed_gy))
    for number in (1, 2):
        two_groups.dose(f"g{number}", times[number - 1], DoseSummationType="FRACTION", **of_group(two_groups, number))
    assert two_groups.dvh().mean_gy == gy(42)


def test_a_group_of_set_up_fields_is_no_phase(export):
    export.whole(), export.plan(FractionGroupSequence=[group(export, 1, 10), group(export, 2, 1, beams=())])
    assert export.load().imaging.fractions == 10


def test_a_fraction_dose_that_nobody_gets_each_day_is_the_whole_course(export):
    export.structures(), export.plan(gy=None), export.dose(DoseSummationType="FRACTION")
    assert export.dvh().mean_gy == gy(30)


@pytest.mark.parametrize("fractions", [2, 3, 10])
def test_the_beams_doses_show_one_fraction_where_there_is_no_prescription(export, fractions):
    export.structures(), export.dose(times=1 / fractions)
    export.plan(gy=None, FractionGroupSequence=[group(export, 1, fractions, beam_gy=15 / fractions)])
    if fractions > 5:
        assert export.dvh().mean_gy == gy(30)
    else:
        with pytest.raises(DoubtfulDose, match="one fraction"):
            export.load()


def test_the_plan_dose_comes_before_those_of_its_groups(two_groups):
    two_groups.dose(times=1.4), two_groups.dose("g1", DoseSummationType="FRACTION", **of_group(two_groups, 1))
    assert two_groups.dvh().mean_gy == gy(42)


def test_a_plan_dose_of_one_fraction_is_multiplied_if_it_cannot_be_a_boost(export):
    export.structures(), export.plan(), export.dose(times=0.1)
    assert export.dvh().mean_gy == gy(30)
    export.plan(fractions=5), export.dose(times=0.2)
    with pytest.raises(DoubtfulDose, match="one fraction or one phase"):
        export.load()
    assert (export.dvh(dose="fraction").mean_gy, export.dvh(dose="course").mean_gy) == (gy(30), gy(6))
    export.plan(FractionGroupSequence=[group(export, 1, 5, beam_gy=3)])
    assert export.dvh().mean_gy == gy(30)


@pytest.mark.parametrize("target", ["PTV_3000", "Box"])
def test_one_fraction_without_its_plan_is_doubtful_until_the_site_gives_their_number(export, target):
    export.structures([(target, export.box())]), export.dose(times=1 / 15, plan=None)
    with pytest.raises(DoubtfulDose, match="one fraction"):
        export.load()
    with pytest.raises(Unusable, match="fractions = N"):
        export.load(dose="fraction")
    assert export.dvh(dose="fraction", fractions=15).mean_gy == gy(30)
    assert export.load(dose="fraction", fractions=15).imaging.fractions == 15


def test_a_phase_that_does_not_reach_its_targets_name_is_doubtful(export):
    export.structures([("PTV_6000", export.box())]), export.plan(), export.dose()
    with pytest.raises(DoubtfulDose, match=r"60 Gy.*one phase"):
        export.load()
    assert export.dvh(("rp",)).mean_gy == gy(30)


def test_a_palliative_dose_in_cgy_is_doubtful(export):
    export.structures(), export.plan(fractions=1, gy=8), export.dose(times=800 / 30, DoseGridScaling=1e-5)
    with pytest.raises(DoubtfulDose, match="cGy"):
        export.load()


def brachytherapy(export, fractions, point=None, name="rp", uid="1.2.3"):
    """6 Gy at the origin in each fraction."""
    setup = export.item(
        ReferencedBrachyApplicationSetupNumber=0,
        BrachyApplicationSetupDose=6,
        BrachyApplicationSetupDoseSpecificationPoint=point,
    )
    groups = [group(export, 1, fractions, beams=(), ReferencedBrachyApplicationSetupSequence=[setup])]
    export.structures(), export.plan(name, uid, gy=6, BrachyTreatmentType="HDR", FractionGroupSequence=groups)


@pytest.mark.parametrize("times", [0.2, 0.8])
def test_brachytherapy_becomes_the_whole_course_by_the_dose_at_its_point(export, times):
    brachytherapy(export, 4, point=[0, 0, 0]), export.dose(times=times)
    assert export.dvh().mean_gy == gy(24)
    assert str(export.load().course) == '"rp", brachytherapy, HDR, 24 Gy in 4 fractions'


def test_brachytherapy_without_a_point_is_doubtful_whatever_its_peak(export):
    brachytherapy(export, 4), export.dose(times=0.8)
    with pytest.raises(DoubtfulDose, match="brachytherapy dose is one fraction's"):
        export.load()
    export.dose(times=0.2, DoseSummationType="BRACHY_SESSION")
    assert export.dvh().mean_gy == gy(24)


def test_one_numbered_insertion_is_doubtful_and_all_of_them_add_up(export):
    brachytherapy(export, 1, name="Fx1"), export.dose(times=0.2, DoseSummationType="BRACHY")
    with pytest.raises(DoubtfulDose, match="labelled as one fraction"):
        export.load()
    brachytherapy(export, 1, name="Fx2", uid=BOOST), export.dose("rd2", 0.2, BOOST, DoseSummationType="BRACHY")
    assert (export.dvh("sum").mean_gy, export.load("sum").course.prescribed_gy) == (gy(12), 12)


def test_an_insertion_whose_plan_states_the_total_of_all_is_doubtful(export):
    brachytherapy(export, 1), export.dose(times=0.2)
    plan = pydicom.dcmread(export.folder / "rp")
    plan.DoseReferenceSequence[0].TargetPrescriptionDose = 24
    plan.save_as(export.folder / "rp")
    with pytest.raises(DoubtfulDose, match="one fraction of several"):
        export.load()


def test_a_plan_that_names_a_prior_one_is_not_the_course_by_itself(export):
    export.structures(), export.plan("second", BOOST, **related(export, "PRIOR")), export.dose(plan=BOOST)
    with pytest.raises(DoubtfulDose, match="prior or concurrent"):
        export.load()
    assert export.dvh(dose="course").mean_gy == gy(30)


def test_a_voxel_on_the_source_costs_nothing_and_a_dose_in_cgy_is_still_refused(export):
    brachytherapy(export, 1)
    stored = np.full((11, 11, 11), 6e2)
    stored[0, 0, :3] = 3e7, 9e5, 4e5
    export.dose(**export.pixels(stored, 32), DoseGridScaling=1e-2)
    assert (export.dvh().mean_gy, export.load().imaging.dose.values.max()) == (gy(6), 2000)
    export.dose(times=100)
    with pytest.raises(Unusable, match="cGy"):
        export.load()


# Each part once


@pytest.fixture
def boosted(export):
    """30 Gy in 10 fractions without its dose, and a boost of 15 Gy in 5 with its own."""
    export.structures(), export.plan("main"), export.plan("boost", BOOST, fractions=5, gy=15)
    export.dose("rd2", 0.5, BOOST)
    return export


@pytest.mark.parametrize("says", [{"DoseSummationType": "MULTI_PLAN"}, {"DoseComment": "Plan_Sum"}])
@pytest.mark.parametrize("named", ["1.2.3", None])
def test_a_sum_that_does_not_name_both_plans_is_not_added_to_one_of_them(boosted, says, named):
    boosted.dose("sum", 1.5, named, **says)
    for use in ("sum", ("main", "boost"), ("sum",)):
        assert (boosted.dvh(use).mean_gy, boosted.load(use).imaging.fractions) == (gy(45), 15)
    boosted.dose()
    assert boosted.dvh("sum").mean_gy == gy(45)
    with pytest.raises(Unusable, match="a sum and for a plan that is in it"):
        boosted.load(("sum", "boost"))


def test_doses_that_are_all_called_sums_are_their_own_plans(boosted):
    boosted.dose(DoseComment="Sum"), boosted.dose("rd2", 0.5, BOOST, DoseComment="Sum")
    assert (boosted.dvh("sum").mean_gy, boosted.dvh(("boost",)).mean_gy) == (gy(45), gy(15))
    (boosted.folder / "boost").unlink(), (boosted.folder / "rd2").unlink()
    assert boosted.load().imaging.fractions == 10


def test_a_sum_that_may_hold_any_of_three_plans_is_not_used(boosted):
    boosted.plan("third", "1.3.4", fractions=2, gy=6), boosted.dose("rd3", 0.2, "1.3.4")
    boosted.dose("sum", 1.5, DoseSummationType="MULTI_PLAN")
    with pytest.raises(SeveralPlans, match="plans that it does not name"):
        boosted.load("sum")
    assert boosted.dvh(("sum", "third")).mean_gy == gy(51)


def test_a_sum_shows_that_the_only_exported_plan_is_not_the_course(export):
    export.whole()
    export.dose("sum", 1.5, DoseSummationType="MULTI_PLAN", ReferencedRTPlanSequence=export.refer(export.PLAN, BOOST))
    with pytest.raises(SeveralPlans, match="not exported"):
        export.load()
    assert (export.dvh("sum").mean_gy, export.load("sum").imaging.fractions) == (gy(45), None)


def test_a_sum_does_not_pass_over_a_dose_whose_plan_is_missing(boosted):
    boosted.dose(), (boosted.folder / "boost").unlink()
    with pytest.raises(SeveralPlans, match=r"rd2 \(a dose without its plan"):
        boosted.load("sum")
    assert boosted.dvh(("main", "rd2")).mean_gy == gy(45)


@pytest.mark.parametrize("label", ["main:1", "main_v2", "Main rev", "other"])
def test_a_revision_that_restates_its_plan_replaces_it(boosted, label):
    boosted.dose(), boosted.dose("rd3", 0.9, "1.3.4")
    boosted.plan("new", "1.3.4", RTPlanLabel=label, **(related(boosted, "PREDECESSOR") if label == "other" else {}))
    assert (boosted.dvh("sum").mean_gy, boosted.load("sum").course.plans) == (gy(42), (label, "boost"))


@pytest.mark.parametrize(
    ("label", "fractions", "relationship", "evidence"),
    [
        ("main", 10, None, "same place in as many fractions"),
        ("second", 10, None, "same place in as many fractions"),
        ("main:1", 4, None, "labelled as a revision"),
        ("second", 4, "PREDECESSOR", "derived from the other"),
        ("second", 4, "ALTERNATIVE", "alternative"),
    ],
)
def test_plans_that_may_be_one_and_the_same_are_added_only_by_name(export, label, fractions, relationship, evidence):
    export.structures(), export.plan("main"), export.dose(), export.dose("rd2", fractions / 10, BOOST)
    relation = related(export, relationship) if relationship else {}
    export.plan("new", BOOST, fractions=fractions, gy=3 * fractions, RTPlanLabel=label, **relation)
    with pytest.raises(SeveralPlans, match=evidence):
        export.load("sum")
    assert export.dvh((export.PLAN, BOOST)).mean_gy == gy(30 + 3 * fractions)


@pytest.mark.parametrize(
    ("label", "relationship", "target"), [("Phase 2", "PREDECESSOR", "Box"), ("b", "PRIOR", "Box"), ("b", "", "PTV60")]
)
def test_equal_phases_are_added_if_a_label_a_reference_or_a_target_says_so(export, label, relationship, target):
    export.structures([(target, export.box())]), export.plan(), export.dose(), export.dose("rd2", 1, BOOST)
    export.plan(label, BOOST, **related(export, relationship))
    assert export.dvh("sum").mean_gy == gy(60)


def test_plans_for_different_places_share_their_fractions_and_keep_their_prescriptions(export):
    export.structures(), export.plan("left"), export.plan("right", BOOST, **related(export, "PREDECESSOR"))
    spot(export, "a", export.PLAN, 32, -10), spot(export, "b", BOOST, 32, 10)
    patient = export.load("sum")
    assert (patient.course.fractions, patient.course.levels_gy) == (10, (30,))
    assert patient.imaging.dose.at(np.array([[0, 0, -10], [0, 0, 10]])) == gy([32, 32])


def test_fractions_of_very_different_sizes_give_the_sum_no_eqd2(boosted):
    boosted.dose(), boosted.plan("boost", BOOST, fractions=1, gy=15)
    assert (boosted.load("sum").course.fractions, boosted.load("sum").imaging.fractions) == (11, None)


# A way to choose


def test_plans_that_share_a_label_are_named_and_chosen_by_their_files(export):
    export.structures(), export.dose("a/rd"), export.dose("b/rd", 0.9, BOOST)
    export.plan("a/RP.dcm", RTPlanLabel="Plan"), export.plan("b/RP.dcm", BOOST, RTPlanLabel="Plan")
    with pytest.raises(SeveralPlans, match=r"in a/RP\.dcm.*in b/RP\.dcm"):
        export.load(("Plan",))
    assert export.dvh(("b/RP.dcm",)).mean_gy == gy(27)


def test_the_setting_that_a_message_gives_settles_two_doses_and_two_structure_sets(export):
    export.whole(), export.dose("old/rd", 0.9), export.structures([("Old", export.box())], "old/rs")
    with pytest.raises(Unusable, match='structure_set = "old/rs"'):
        export.load()
    with pytest.raises(Unusable, match=r'without = \["old/rd"\]'):
        export.load(structure_set="old/rs")
    assert export.load(structure_set="old/rs", without=["old/rd"]).imaging.structures[0].name == "Old"
    assert export.dvh(without=["ol*"]).mean_gy == gy(30)


def test_one_of_two_ct_series_is_left_unread_by_its_uid(export):
    export.structures(), export.series(), export.series(zs=(10, 11), series="1.9")
    assert export.load(without=["1.2.4"]).imaging.load_ct().values.min() == 10


def planes(export, zs):
    y, x = np.meshgrid(*[np.arange(-20, 21, 4)] * 2, indexing="ij")
    for z in zs:
        pixels = export.pixels(1e5 * (30 + 0.1 * x + 0.2 * y + 0.3 * z), 32)
        place = {"ImagePositionPatient": [-20, -20, z], "NumberOfFrames": None, "GridFrameOffsetVector": None}
        export.dose(f"plane {z}", **place, **pixels)


def test_a_dose_with_a_file_for_each_plane_is_one_dose_unless_planes_are_missing(export):
    export.structures(), export.plan(), planes(export, range(-20, 21, 4))
    assert (export.dvh().mean_gy, export.dvh().max_gy) == (gy(30), pytest.approx(35.7, abs=0.1))
    (export.folder / "plane 0").unlink()
    with pytest.raises(Unusable, match="planes are missing"):
        export.load()


def test_a_boost_that_has_fallen_off_at_the_edge_of_its_small_grid_does_not_cut_the_sum(boosted):
    boosted.dose(), spot(boosted, "rd2", BOOST, 15, 10, half_mm=8)
    assert boosted.dvh("sum").outside_percent == 0
    assert boosted.load("sum").imaging.dose.at(np.array([[0, 0, 10], [0, 0, -10]])) == gy([31 + 15, 29])


def test_a_boost_that_is_cut_off_by_its_grid_is_unknown_beyond_it_unless_the_site_says_zero(boosted):
    boosted.dose(), boosted.dose("rd2", 0.5, BOOST, offsets=(0, 3, 6))
    assert boosted.dvh("sum").outside_percent == pytest.approx(50, abs=1)
    whole = boosted.dvh("sum", beyond_grid="zero")
    assert (whole.outside_percent, whole.mean_gy) == (0, pytest.approx(30 + 15 / 2, abs=0.1))


def test_a_boost_on_a_copied_structure_set_brings_its_own_structures(boosted):
    boosted.dose(), boosted.structures([("Heart", boosted.box()), ("PTV", boosted.box(half=8))])
    copy = [("Clip", boosted.box(x=5)), ("heart", boosted.box(half=9)), ("PTV", boosted.box(half=4))]
    boosted.structures(copy, "copy", SOPInstanceUID="1.7", StructureSetLabel="second")
    boosted.plan("boost", BOOST, fractions=5, gy=15, ReferencedStructureSetSequence=boosted.refer("1.7"))
    patient = boosted.load("sum")
    assert [one.name for one in patient.imaging.structures] == ["Heart", "PTV", "Clip", "PTV (second)"]
    assert (boosted.dvh("sum").volume_cc, boosted.dvh("sum").mean_gy) == (gy(7.2), gy(45))
    assert any('Drawn differently in "second"' in note and '"heart"' in note for note in patient.notes)


def test_decimal_commas_give_the_same_numbers(export):
    export.structures(), export.plan(), export.dose(pixel_mm=(2.5, 2.5))
    for name, number in (("rd", b"2.5"), ("rs", b"7.5")):
        path = export.folder / name
        assert number in path.read_bytes()
        path.write_bytes(path.read_bytes().replace(number + b"\\", number.replace(b".", b",") + b"\\"))
    assert (export.dvh().volume_cc, export.dvh().mean_gy) == (gy(7.2), gy(30))


# One ID, one person


def another_scan(export, patient_id="p1", **who):
    first = {"PatientID": patient_id, "PatientName": "Doe^Jane", "PatientBirthDate": "19500101", "PatientSex": "F"}
    export.whole(**first)
    second = first | who | {"FrameOfReferenceUID": "1.9"}
    export.structures(name="b/rs", frame="1.9", SOPInstanceUID="1.8", **second)
    export.plan("b/rp", BOOST, "UNAPPROVED", ReferencedStructureSetSequence=export.refer("1.8"), **second)


@pytest.mark.parametrize("who", [{"PatientName": "Roe^Jane"}, {"PatientBirthDate": "19610203"}, {"PatientSex": "M"}])
def test_two_people_under_one_id_are_named_without_their_details(export, who):
    another_scan(export, **who)
    with pytest.raises(Unusable, match="two people") as fault:
        export.load()
    assert not any(detail in str(fault.value) for detail in ("Jane", "19500101", "19610203"))
    assert export.dvh(one_person=True).mean_gy == gy(30)


@pytest.mark.parametrize("who", [{}, {"PatientName": "JANE^DOE^M"}, {"PatientBirthDate": "", "PatientSex": "O"}])
def test_a_second_scan_of_one_person_is_no_second_person(export, who):
    another_scan(export, **who)
    assert export.dvh().mean_gy == gy(30)


def test_two_scans_under_an_anonymisers_id_are_not_taken_for_one_person(export):
    another_scan(export, "Anonymous")
    with pytest.raises(Unusable, match="anonymisers give to everyone"):
        export.records()["Anonymous"].load()


def test_a_name_that_one_tool_rewrote_is_no_second_person(export):
    path = export.whole(PatientName="Doe^Jane")[2]
    dataset = pydicom.dcmread(path)
    dataset.PatientName = "Case^12"
    dataset.save_as(path)
    assert export.dvh().mean_gy == gy(30)


def test_a_numbered_phase_or_insertion_is_not_dropped_as_a_revision(export):
    export.structures(), export.dose(), export.dose("rd2", 1, BOOST)
    export.plan(RTPlanLabel="Phase:1"), export.plan("b", BOOST, RTPlanLabel="Phase:2")
    assert export.dvh("sum").mean_gy == gy(60)
    (export.folder / "rp").unlink(), (export.folder / "b").unlink()
    brachytherapy(export, 1, name="Cervix_v1"), brachytherapy(export, 1, name="Cervix_v2", uid=BOOST)
    export.dose(times=0.2), export.dose("rd2", 0.2, BOOST)
    with pytest.raises(SeveralPlans, match="labelled as a revision"):
        export.load("sum")


def test_a_boost_adds_to_its_own_place_beside_a_plan_for_another(export):
    export.structures(), export.plan("breast", gy=50, fractions=25), export.plan("nodes", "1.3.4", gy=45, fractions=25)
    export.plan("boost", BOOST, gy=10, fractions=5)
    spot(export, "rd", export.PLAN, 53, -10), spot(export, "rd2", BOOST, 11, -10), spot(export, "rd3", "1.3.4", 48, 10)
    course = export.load("sum").course
    assert (course.levels_gy, course.fractions) == ((60, 45), 30)


@pytest.mark.parametrize(("target", "stated_gy"), [("Box", 70), ("PTV70", None)])
def test_a_first_phase_of_60_gy_is_not_taken_for_a_course_of_70(export, target, stated_gy):
    export.structures([(target, export.box())]), export.plan(gy=stated_gy, fractions=30), export.dose(times=64 / 42)
    with pytest.raises(DoubtfulDose, match="one phase"):
        export.load()
    export.dose(times=66.5 / 42)  # The physical dose of protons, with a hot spot of 4.5%.
    assert export.load().imaging.fractions == 30
