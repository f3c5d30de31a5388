import numpy as np
import pytest

from rtfed.report import cells


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ([40, 5, 0], [0, 0, 0]),
        ([40, 4, 9, 0], [0, 1, 1, 0]),
        ([40, 1, 1, 9], [0, 1, 1, 1]),
        ([40, 3, 3, 9], [0, 1, 1, 0]),
        ([1, 1, 1, 1, 1, 9, 40], [1, 1, 1, 1, 1, 1, 0]),
        ([4.9999999, 30], [0, 0]),
    ],
)
def test_a_small_cell_is_hidden_with_enough_others_that_subtraction_does_not_give_it(counts, expected):
    assert cells.hidden(counts).tolist() == expected


def test_no_row_or_column_of_a_table_has_a_lone_hidden_cell():
    for table in np.random.default_rng(0).integers(1, 30, (50, 4, 5)):
        hide = cells.hidden(table)
        assert hide[table < 5].all()
        assert 1 not in {*hide.sum(axis=0), *hide.sum(axis=1)}


def test_thin_bins_join_their_neighbours():
    assert cells.runs([0, 1, 2, 3, 9, 8, 1, 0]) == [slice(0, 1), slice(1, 4), slice(4, 5), slice(5, 7), slice(7, 8)]
    assert cells.runs([[9, 9, 9], [2, 3, 0]]) == [slice(0, 2), slice(2, 3)]
    assert cells.runs([0, 2, 2]) == []


def test_nothing_is_hidden_that_noise_hides_already():
    assert not cells.hidden([1, 40], noise_sd=2).any()
    assert len(cells.runs([1, 1], noise_sd=2)) == 2
    assert [cells.too_few(4), cells.too_few(5), cells.too_few(4, noise_sd=2)] == [True, False, False]
