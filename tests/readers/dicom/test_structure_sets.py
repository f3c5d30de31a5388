"""A 20 mm square on a 3 mm slice holds 1.2 cc."""

import re

import numpy as np
import pydicom
import pytest
from scipy.spatial.transform import Rotation

from rtfed.readers.cohort import find_patients
from rtfed.schema.cohort_settings import CohortSettings, StructureMapping
from rtfed.schema.patient import Unusable


def volumes_cc(export, rois, **values):
    export.structures(rois, **values)
    return [structure.region.volume_cc for structure in export.load().imaging.structures]


@pytest.mark.parametrize("kind", ["CLOSED_PLANAR", "CLOSEDPLANAR_XOR"])
def test_holes_islands_and_keyholes_combine_even_odd(export, kind):
    box, hole = export.box(), export.box(half=5)
    keyhole = [[*outer, outer[0], inner[0], *inner[::-1]] for outer, inner in zip(box, hole, strict=True)]
    rois = [
        ("hole", box + hole),
        ("keyhole", keyhole),
        ("island in a hole", box + hole + export.box(half=2)),
        ("apart", box + export.box(half=5, x=40, y=40)),
        ("overlapping", box + export.box(x=10)),
        ("stored twice", box + box),
    ]
    assert volumes_cc(export, rois, kind=kind) == pytest.approx([5.4, 5.4, 5.688, 9.0, 7.2, 7.2])


@pytest.mark.parametrize(
    ("zs", "length_mm"),
    [
        ((0, 2, 4, 6, 11, 16, 21), 1 + 21 + 2.5),
        ((0, 1, 3, 6, 10), 0.5 + 10 + 2),
        ((0, 3.27, 6.56, 9.83), 9.83 + 3.27),
        ((0, 3, 6, 12, 15, 18), 21),
        ((0, 3, 6, 12, 18, 21, 24), 27),
        ((0, 3, 30, 33), 12),
        ((0, 75, 150), 225),
    ],
)
def test_each_plane_has_its_own_thickness_and_a_wide_gap_is_not_filled(export, zs, length_mm):
    assert volumes_cc(export, [("Box", export.box(zs))]) == pytest.approx([0.4 * length_mm])


def test_planes_a_hair_apart_are_one_plane(export):
    holes = export.box((0.001, 2.99, 6.02), half=5)
    assert volumes_cc(export, [("Ring", export.box((0, 3, 6)) + holes)]) == pytest.approx([2.7], rel=0.005)


def test_other_structures_tell_the_thickness_of_single_planes(export):
    rois = [("one", export.box([3])), ("two", export.box([0, 9])), ("long", export.box(range(-3, 13, 3)))]
    assert volumes_cc(export, rois) == pytest.approx([1.2, 2.4, 7.2])


def test_the_body_tells_a_thick_slice_from_a_gap(export):
    zs = (0, 2, 4, 8, 10, 12)
    assert volumes_cc(export, [("Box", export.box(zs)), ("BODY", export.box(zs, half=30))])[0] == pytest.approx(5.6)


def test_a_structure_drawn_on_every_other_slice_is_solid(export):
    rois = [("Box", export.box((0, 6, 12))), ("BODY", export.box(range(-3, 16, 3), half=30))]
    assert volumes_cc(export, rois)[0] == pytest.approx(7.2)


def test_a_lone_plane_takes_its_thickness_from_the_ct_or_says_what_it_assumed(export):
    assert volumes_cc(export, [("Disc", export.box([0]))]) == pytest.approx([1.0])
    assert "2.5 mm is assumed" in export.load().notes[0]
    export.series(zs=(-5, 0, 5))
    assert volumes_cc(export, [("Disc", export.box([0]))]) == pytest.approx([2.0])


def test_rois_are_joined_by_number_and_those_that_enclose_nothing_are_missing(export):
    rois = [
        ("unlisted", None),
        ("small", export.box(half=5)),
        ("empty", []),
        ("point", [[(0, 0, 0)]]),
        ("line", [[(0, 0, 0), (5, 5, 0)]]),
        ("large", [*export.box(), [(0, 0, 30), (5, 5, 30)]]),
    ]
    assert volumes_cc(export, rois) == pytest.approx([1.8, 7.2])
    patient = export.load()
    assert [structure.name for structure in patient.imaging.structures] == ["small", "large"]
    assert '"unlisted", "empty", "point", "line"' in patient.notes[0]


@pytest.mark.parametrize("character_set", ["ISO_IR 100", "ISO_IR 192"])
def test_names_are_kept_as_they_are_even_twice(export, character_set):
    names = ["Rückenmark", "../a/b|c", "PTV\\ring", "twin", "twin"]
    export.structures([(name, export.box()) for name in names], SpecificCharacterSet=character_set)
    assert [structure.name for structure in export.load().imaging.structures] == names


def with_body(export, contours, name="Box"):
    """The volume of a structure in a body with slices of 2 mm, and the reader's notes."""
    rois = [(name, contours), ("BODY", export.box(range(-20, 81, 2), half=50))]
    return volumes_cc(export, rois)[0], " ".join(export.load().notes)


@pytest.mark.parametrize(
    ("zs", "length_mm"),
    [
        pytest.param((0, 4, 8, 12, 16, 18), 20, id="every second slice and the last"),
        pytest.param((0, 2, 8, 14, 20, 24), 26, id="every third, the first and the last"),
        pytest.param((0, 6, 10, 16, 20, 26, 30), 35, id="5 mm snapped to 2"),
        pytest.param((0, 4, 10, 16, 20, 24, 30), 35, id="5 mm snapped to 2, halves to even"),
        pytest.param((0, 4, 6, 10, 12, 16, 18), 21, id="3 mm snapped to 2"),
        pytest.param((0, 2, 4, 8, 10, 12, 14, 18, 20, 22, 24, 28, 30), 32.5, id="2.5 mm snapped to 2"),
        pytest.param((0, 2, 6, 8, 10, 14, 16), 7 * 16 / 6, id="seven slices snapped at 4 to 3"),
        pytest.param((0, 4, 14, 20, 28, 30), 32, id="key slices"),
        pytest.param((*range(0, 20, 2), 22, 26, 30), 32, id="interpolated in one half only"),
        pytest.param((0, 4, 8, 50, 54, 58), 24, id="two pieces"),
    ],
)
def test_a_structure_drawn_on_some_slices_has_the_volume_that_was_meant_and_says_so(export, zs, length_mm):
    volume_cc, notes = with_body(export, export.box(zs))
    assert volume_cc == pytest.approx(0.4 * length_mm)
    assert 'taken as solid across the skipped ones: "Box"' in notes


@pytest.mark.parametrize(
    ("places", "half"),
    [
        pytest.param([(-30, 0), (0, 4), (30, 8)], 5, id="islands apart"),
        pytest.param([(0, 0), (0, 10), (0, 20), (0, 30)], 1, id="seeds in a row"),
        pytest.param([(0, z) for z in (0, 2, 4, 12, 14, 16)], 5, id="three slices apart"),
        pytest.param([(0, 0), (0, 2), (0, 4), (8, 8), (8, 10), (8, 12)], 5, id="two nodes, one beside the other's end"),
    ],
)
def test_separate_things_are_not_made_solid_and_the_gap_is_told(export, places, half):
    volume_cc, notes = with_body(export, [export.square(z, half, x) for x, z in places])
    assert volume_cc == pytest.approx(len(places) * (2 * half) ** 2 * 2 / 1000)
    assert notes == 'With a gap between slices, which is left empty: "Box".'


@pytest.mark.parametrize(
    ("name", "missing", "is_filled"),
    [
        ("Box", [20], True),
        ("PTV70", [2], True),
        ("Box", [10, 12, 30], True),
        ("SpinalCord", [10, 12, 14, 16, 18], True),
        ("Esophagus-PTV", [20], False),
        ("PTV56_opt", [20], False),
    ],
)
def test_a_forgotten_slice_is_filled_and_told_unless_the_structure_was_cut(export, name, missing, is_filled):
    volume_cc, notes = with_body(export, export.box([z for z in range(0, 40, 2) if z not in missing]), name)
    assert volume_cc == pytest.approx(16 if is_filled else 16 - 0.8 * len(missing))
    assert ("taken as solid across that gap" if is_filled else "left empty") in notes


def test_a_ball_is_whole_without_any_one_slice_and_two_balls_stay_two(export):
    def ball(centre):
        turn = np.linspace(0, 2 * np.pi, 60, endpoint=False)
        circle = np.c_[np.cos(turn), np.sin(turn)]
        return [np.c_[np.sqrt(81 - z**2) * circle, [centre + z] * 60] for z in range(-8, 9, 2)]

    exact_cc = 4 / 3 * np.pi * 0.9**3
    for lost in (1, 4):
        assert with_body(export, ball(0)[:lost] + ball(0)[lost + 1 :])[0] == pytest.approx(exact_cc, rel=0.02)
    volume_cc, notes = with_body(export, ball(0) + ball(20))
    assert (volume_cc, "left empty" in notes) == (pytest.approx(2 * exact_cc, rel=0.02), True)


def test_a_snapped_series_is_solid_without_a_body_too(export):
    assert volumes_cc(export, [("Box", export.box((0, 2, 6, 8, 12, 14, 18)))]) == pytest.approx([0.4 * 21])


def turned(contours, *degrees):
    return [Rotation.from_euler("xyz", degrees, degrees=True).apply(points) for points in contours]


@pytest.mark.parametrize("degrees", [(8, 0, 0), (25, -40, 10), (90, 0, 0), (0, 90, 0)])
def test_a_tilted_box_with_a_hole_has_its_volume_and_the_dose_at_its_centre_and_corners(export, degrees):
    contours = turned(export.box(x=3) + export.box(half=5, x=3), *degrees)
    export.structures([("Oblique", contours)]), export.plan(), export.dose()
    (corners,) = turned([export.square(-9, x=3) + export.square(9, x=3)], *degrees)
    corners_gy, dvh = 30 + corners @ [0.1, 0.2, 0.3], export.dvh()
    assert (dvh.volume_cc, dvh.mean_gy) == (pytest.approx(5.4, rel=0.005), pytest.approx(corners_gy.mean(), abs=0.02))
    assert (dvh.min_gy, dvh.max_gy) == pytest.approx((corners_gy.min(), corners_gy.max()), abs=0.15)
    assert "tilted" in export.load().notes[0]


def test_a_tilted_sphere_has_its_volume(export):
    turn = np.linspace(0, 2 * np.pi, 90, endpoint=False)
    rings = [np.c_[np.sqrt(225 - z**2) * np.c_[np.cos(turn), np.sin(turn)], [z] * 90] for z in range(-14, 15, 2)]
    assert volumes_cc(export, [("Ball", turned(rings, 30, 0, 0))]) == pytest.approx([4.5 * np.pi], rel=0.01)


def test_islands_of_one_plane_stay_in_it_under_a_slight_tilt(export):
    pair = export.box(y=-60) + export.box(y=60)
    assert volumes_cc(export, [("Pair", turned(pair, 0.6, 0, 0))]) == pytest.approx([14.4], rel=0.015)


@pytest.mark.filterwarnings("ignore:The value length")
def test_interpolated_contours_count_like_drawn_ones(export):
    assert volumes_cc(export, [("Box", export.box())], kind="INTERPOLATED_PLANAR") == pytest.approx([7.2])


def odd_one(export, name, oddity):
    path = export.structures([("Heart", export.box()), (name, export.box(x=30))])
    dataset = pydicom.dcmread(path)
    if oddity == "frame":
        dataset.StructureSetROISequence[1].ReferencedFrameOfReferenceUID = "1.9"
    else:
        dataset.ROIContourSequence[0].ContourSequence[2].update(oddity)
    dataset.save_as(path)
    export.plan(), export.dose()
    return export.load()


ODDITIES = {
    "unknown type": {"ContourGeometricType": "SPLINE"},
    "number of points": {"NumberOfContourPoints": 5},
    "parallel planes": {"ContourData": [0, 0, 0, 9, 0, 0, 9, 0, 9, 0, 0, 9]},
    "from the origin": {"ContourData": [0, 0, 0, 9, 0, 0, 9, 9, 0, 0, 99999, 0]},
    "another frame": "frame",
}


@pytest.mark.parametrize("cause", ODDITIES)
def test_an_odd_structure_costs_only_itself_unless_it_is_a_target(export, cause):
    patient = odd_one(export, "Liver", ODDITIES[cause])
    assert [structure.name for structure in patient.imaging.structures] == ["Heart"]
    assert re.search(f'{cause}.*"Liver"', patient.notes[0])
    assert patient.imaging.targets == ()
    with pytest.raises(Unusable, match='"PTV56" may be a target: its contours cannot be used'):
        odd_one(export, "PTV56", ODDITIES[cause]).imaging.targets  # noqa: B018


def test_a_wall_of_type_control_is_no_target_and_the_plan_is_held_against_the_names(export):
    wall = export.box(half=20) + export.box(half=13)
    types = [export.item(ReferencedROINumber=n, RTROIInterpretedType=kind) for n, kind in ((1, "PTV"), (2, "CONTROL"))]
    export.structures([("PTV70", export.box()), ("PTV70_WALL", wall)], RTROIObservationsSequence=types)
    export.plan(gy=70)
    assert [(target.name, target.prescription_gy) for target in export.load().imaging.targets] == [("PTV70", 70)]
    for roi in (None, 1):
        export.plan(gy=66, roi=roi)
        with pytest.raises(Unusable, match=r'"PTV70" is a target in doubt.* 70 Gy, but the plan.* 66 Gy'):
            export.load().imaging.targets  # noqa: B018


def test_a_plan_that_lists_each_beams_share_gives_a_lone_target_the_total(export):
    shares = [export.item(DoseReferenceType="TARGET", TargetPrescriptionDose=gy) for gy in (30, 20, 10)]
    export.structures([("PTV", export.box())]), export.plan(DoseReferenceSequence=shares)
    assert [target.prescription_gy for target in export.load().imaging.targets] == [30]


def test_the_eclipse_plan_gives_its_boost_to_the_mapped_tumour_bed_and_not_to_the_breast(dicom_data):
    settings = CohortSettings(structures=StructureMapping(names={"Tumor Bed": "target"}))
    (record,) = find_patients(dicom_data("eclipse-breast"), settings=settings)
    assert [(one.name, one.prescription_gy) for one in record.load().imaging.targets] == [("Tumor Bed", 14)]
