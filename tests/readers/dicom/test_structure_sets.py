"""A 20 mm square on a 3 mm slice holds 1.2 cc."""

import pytest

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
        ((0, 3, 6, 12, 15, 18), 18),
        ((0, 3, 6, 12, 18, 21, 24), 21),
        ((0, 3, 30, 33), 12),
        ((0, 75, 150), 225),
    ],
)
def test_each_plane_has_its_own_thickness_and_a_gap_is_not_filled(export, zs, length_mm):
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


def test_tilted_contours_are_refused_by_name(export):
    export.structures([("Oblique", [[(0, 0, 0), (9, 0, 3), (0, 9, 0)]])])
    with pytest.raises(Unusable, match=r'"Oblique".*not in axial planes'):
        export.load()
