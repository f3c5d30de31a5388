import numpy as np
import pytest

from rtfed.schema.layout import Layout

LINE = Layout(intercept=(), slopes=2)
REQUEST = Layout(whitening=(2, 2), nothing=0, line=LINE)


def test_the_parts_are_packed_in_the_order_of_the_layout_and_row_by_row():
    flat = REQUEST.pack(line=LINE.pack(slopes=[6, 7], intercept=5), nothing=[], whitening=[[1, 2], [3, 4]])
    assert (flat.tolist(), REQUEST.size) == ([1, 2, 3, 4, 5, 6, 7], 7)


def test_unpacking_gives_views_in_the_parts_shapes():
    flat = np.arange(7.0)
    parts = REQUEST.unpack(flat)
    line = LINE.unpack(parts.line)
    assert (parts.whitening.tolist(), float(line.intercept), line.slopes.tolist()) == ([[0, 1], [2, 3]], 4, [5, 6])
    assert all(np.shares_memory(part, flat) for part in (parts.whitening, line.intercept, line.slopes))


def test_several_arrays_are_unpacked_at_once():
    parts = REQUEST.unpack(np.arange(14.0).reshape(2, 7))
    assert (parts.whitening.shape, LINE.unpack(parts.line).intercept.tolist()) == ((2, 2, 2), [4, 11])


def test_one_number_fills_a_part():
    assert REQUEST.pack(whitening=1, nothing=0, line=2).tolist() == [1, 1, 1, 1, 2, 2, 2]


@pytest.mark.parametrize("parts", [{"intercept": 1}, {"intercept": 1, "slopes": [1]}, {"intercept": 1, "slope": 2}])
def test_a_missing_misnamed_or_misshapen_part_is_refused(parts):
    with pytest.raises(ValueError, match="slopes"):
        LINE.pack(**parts)


def test_an_array_of_another_length_is_refused():
    with pytest.raises(ValueError, match="3 numbers"):
        LINE.unpack(np.zeros(4))
