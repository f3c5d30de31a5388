import numpy as np
import pytest

from rtfed.dosimetry.grid import Grid
from rtfed.schema.patient import LUNGS, Imaging, Structure, VoxelRegion


@pytest.mark.parametrize(
    ("contoured", "found"),
    [
        (["Lung_R", "Lungs", "Lung_L"], ["Lungs"]),
        (["Lung_R", "Heart", "Lung_L"], ["Lung_L", "Lung_R"]),
        (["Lung_R", "Heart"], []),
    ],
)
def test_an_organs_parts_are_those_of_the_first_way_that_is_contoured_whole(contoured, found):
    structures = tuple(Structure(name, name, VoxelRegion(np.arange(1))) for name in contoured)
    assert [part.name for part in Imaging(Grid((1, 1, 1), (1, 1, 1)), structures).parts(LUNGS)] == found
