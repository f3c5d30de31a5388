import numpy as np
import pytest

from rtfed.readers.dicom.doses import read_dose
from rtfed.schema.patient import Unusable

POSITIONS = {
    "feet first": (-1, 0, 0, 0, 1, 0),
    "prone": (-1, 0, 0, 0, -1, 0),
    "feet first prone": (1, 0, 0, 0, -1, 0),
    "left decubitus": (0, -1, 0, 1, 0, 0),
    "right decubitus": (0, 1, 0, -1, 0, 0),
    "feet first left decubitus": (0, 1, 0, 1, 0, 0),
    "feet first right decubitus": (0, -1, 0, -1, 0, 0),
    "coronal frames": (1, 0, 0, 0, 0, -1),
}
LAYOUTS = {name: {"orientation": orientation, "pixel_mm": (4, 2.5)} for name, orientation in POSITIONS.items()} | {
    "absolute offsets": {"absolute": True},
    "absolute offsets feet first": {"absolute": True, "orientation": POSITIONS["feet first"]},
    "descending offsets": {"offsets": range(0, -41, -4)},
    "uneven offsets": {"offsets": (0, 5, 10, 12, 14, 16, 19, 22, 30, 40)},
    "offsets without a common step": {"offsets": (0, 7.3, 11.9, 21.1, 28.4, 40)},
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_puts_the_dose_where_it_belongs(export, layout):
    points_mm = np.random.default_rng(0).uniform(-19, 19, (50, 3))
    assert read_dose(export.dose(**layout)).at(points_mm) == pytest.approx(30 + points_mm @ [0.3, 0.2, 0.1], abs=1e-3)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"DoseUnits": "RELATIVE"}, "RELATIVE units, not in Gy"),
        ({"DoseUnits": None}, "unstated units"),
        ({"times": 100}, "Is it in cGy"),
        ({"times": 0}, "zero everywhere"),
        ({"orientation": (0.8, 0.6, 0, -0.6, 0.8, 0)}, "tilted"),
        ({"DoseGridScaling": None}, "no DoseGridScaling"),
        ({"GridFrameOffsetVector": [0, 4]}, "GridFrameOffsetVector"),
        ({"GridFrameOffsetVector": list(range(7, 48, 4))}, "neither at 0 nor"),
        ({"Rows": 10}, "do not match its stated size"),
        ({"DoseSummationType": "CONTROL_POINT"}, "not a whole course"),
    ],
)
def test_a_dose_that_cannot_be_read_as_gy_on_a_grid_is_refused_with_the_cause(export, fault, message):
    export.structures(), export.plan(), export.dose(**fault)
    with pytest.raises(Unusable, match=message):
        export.load()


def test_a_relative_dose_is_converted_by_the_dose_at_its_normalisation_point(export):
    path = export.dose(DoseUnits="RELATIVE", DVHNormalizationPoint=[0, 0, 10], DVHNormalizationDoseValue=66)
    assert read_dose(path).values.mean() == pytest.approx(60, abs=0.001)


def test_a_file_of_dvhs_alone_is_no_rival_to_the_dose(export):
    export.whole()
    export.save("dvhs", "RTDOSE", DVHSequence=[], DoseSummationType="PLAN")
    assert export.dvh().mean_gy == pytest.approx(30, abs=0.001)
