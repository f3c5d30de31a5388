"""Damaged and oversized files."""

import os
import struct
import tracemalloc
import zlib
from contextlib import contextmanager

import numpy as np
import pydicom
import pytest
from pydicom.uid import DeflatedExplicitVRLittleEndian, ExplicitVRLittleEndian

from rtfed.readers.dicom import files, structure_sets
from rtfed.schema.patient import Unusable


@contextmanager
def memory_cap(megabytes):
    """Counts what is asked for, not only what is touched."""
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes << 20
    finally:
        tracemalloc.stop()


def with_undefined_lengths(path):
    dataset = pydicom.dcmread(path)
    for element in dataset.iterall():
        if element.VR == "SQ":
            element.is_undefined_length = True
            for item in element.value:
                item.is_undefined_length_sequence_item = True
    dataset.save_as(path)


@pytest.fixture(params=["defined lengths", "undefined lengths"])
def paths(export, request):
    if request.param == "defined lengths":
        return export.whole()
    written = export.whole(syntax=ExplicitVRLittleEndian)
    for path in written:
        with_undefined_lengths(path)
    return written


def test_a_file_cut_anywhere_is_named_or_has_lost_nothing_that_counts(export, paths):
    rng, refused = np.random.default_rng(0), 0
    for path in paths:
        whole = path.read_bytes()
        for length in rng.integers(132, len(whole), 40):
            path.write_bytes(whole[:length])
            try:
                dvh = export.dvh()
            except Unusable as fault:
                assert f"{path} is damaged" in str(fault)
                refused += 1
            else:
                assert (dvh.volume_cc, dvh.mean_gy) == pytest.approx((7.2, 30), abs=0.001)
        path.write_bytes(whole)
    assert refused > 100


def test_random_damage_never_crashes_and_never_takes_much_memory(export, paths):
    rng, outcomes = np.random.default_rng(1), set()
    export.dvh()  # Loads the compiled code, which is not the file's doing.
    with memory_cap(100):
        for path in paths:
            whole = path.read_bytes()
            for _ in range(25):
                damaged = bytearray(whole)
                start = int(rng.integers(132, min(len(whole), 1200) - 4))
                damaged[start : start + 4] = (rng.bytes(4), b"\xf0\xff\xff\x7f", bytes(4), b"9e99")[rng.integers(4)]
                path.write_bytes(damaged)
                for record in export.records().values():
                    try:
                        outcomes.add(len(record.load().imaging.structures))
                    except Unusable:
                        outcomes.add("refused")
            path.write_bytes(whole)
    assert outcomes == {1, "refused"}


def test_a_block_of_zeros_among_the_contours_is_noticed(export, paths):
    whole = paths[0].read_bytes()
    start = whole.index(b"CLOSED_PLANAR", whole.index(b"CLOSED_PLANAR") + 1) - 16
    paths[0].write_bytes(whole[:start] + bytes(len(whole) - start))
    with pytest.raises(Unusable, match="rs is damaged"):
        export.load()


def huge_header(export):
    export.dose(Rows=60_000, Columns=60_000)


def huge_file(export):
    os.truncate(export.folder / "rs", files.MAX_FILE_BYTES + 1)


def huge_length(export):
    path = export.folder / "rd"
    start, tag, rest = path.read_bytes().partition(b"\xe0\x7f\x10\x00")
    path.write_bytes(start + tag + struct.pack("<I", 900 << 20) + rest[4:])


def huge_extent(export):
    export.structures([("Vast", export.box((-9000, 9000), half=9000))])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (huge_header, "rd: a grid of 11 x 60000 x 60000 voxels is larger than the limit"),
        (huge_file, "rs is (larger than the limit|damaged)"),
        (huge_length, "rd is damaged: it is cut short"),
        (huge_extent, "rs: a grid of .* is larger than the limit"),
    ],
)
def test_what_is_past_a_limit_is_refused_before_it_is_allocated(export, spoil, message):
    export.whole()
    export.load()
    spoil(export)
    with memory_cap(5), pytest.raises(Unusable, match=message):
        export.load()


def test_a_small_file_that_inflates_past_the_limit_is_refused(export, monkeypatch):
    path = export.whole(syntax=DeflatedExplicitVRLittleEndian)[2]
    whole = path.read_bytes()
    meta_end = 144 + struct.unpack_from("<I", whole, 140)[0]
    path.write_bytes(
        whole[:meta_end] + zlib.compress(zlib.decompress(whole[meta_end:], -15) + bytes(60 << 20), wbits=-15)
    )
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 1 << 20)
    with memory_cap(50), pytest.raises(Unusable, match="rd is larger than the limit"):
        export.load()


@pytest.mark.parametrize(
    ("module", "limit"),
    [(files, "MAX_ITEMS"), *((structure_sets, name) for name in ("MAX_ROIS", "MAX_POINTS", "MAX_POINTS_IN_PLANE"))],
)
def test_a_structure_set_past_a_limit_is_refused(export, paths, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 0)
    with pytest.raises(Unusable, match="limit"):
        export.load()
