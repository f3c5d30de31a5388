from dataclasses import replace

import numpy as np
import pytest

from rtfed.dosimetry.grid import Grid, Volume
from rtfed.errors import InputError
from rtfed.phantoms.dicom import write_dicom
from rtfed.readers.cohort import find_patients
from rtfed.schema.cohort_settings import CohortSettings, PlanSettings
from rtfed.schema.columns import TableSchema
from rtfed.schema.course import Course, CourseSelection, Phase
from rtfed.schema.documents import validated
from rtfed.schema.patient import Imaging, Patient, Structure, Unusable, VoxelRegion

MAIN = Phase("Breast", 25, 50, frozenset(["photon"]), frozenset(["imrt"]))
BOOST = Phase("Boost", 5, 10, frozenset(["electron"]), frozenset(["conformal"]))
BOOSTED = Course((MAIN, BOOST), 30, (60,))


@pytest.mark.parametrize(
    ("asked", "is_taken"),
    [
        ({}, True),
        ({"modality": ["photon", "electron"], "fractions": [30, 35], "prescribed_gy": [60, 60]}, True),
        ({"modality": ["photon"]}, False),
        ({"technique": ["imrt", "vmat"]}, False),
        ({"phases": [1, 1]}, False),
        ({"fractions": [1, 25]}, False),
        ({"prescribed_gy": [60.1, 80]}, False),
    ],
)
def test_a_selection_holds_for_every_phase_and_for_the_totals(asked, is_taken):
    assert (CourseSelection(**asked).fault(BOOSTED) is None) == is_taken


def test_a_course_that_does_not_say_is_not_taken():
    selection = CourseSelection(modality=["photon"], technique=["vmat", "imrt"], fractions=[30, 35])
    assert str(selection) == "photon; IMRT or VMAT; 30 to 35 fractions"
    assert "No plan states their modality or technique." in selection.fault(Course((MAIN, Phase("Other")), 30))
    assert "modality or technique or fractions" in selection.fault(None)


@pytest.mark.parametrize("asked", [{"modality": ["photons"]}, {"fractions": [35, 30]}, {"fractions": 30}])
def test_a_slip_in_a_selection_is_wrong_input(asked):
    with pytest.raises(InputError, match="course"):
        validated(TableSchema, {"course": asked}, "study.toml")


def test_a_selection_holds_in_studies_and_predictions_and_changes_the_stamp(tmp_path):
    grid = Grid((4, 4, 4), (2, 2, 2))
    imaging = Imaging(
        grid, (Structure("Box", None, VoxelRegion(np.arange(32))),), dose=Volume(grid, np.full(grid.shape, 40.0))
    )
    for name, fractions in (("long", 20), ("short", 5), ("unplanned", 20)):
        write_dicom(Patient(name, replace(imaging, fractions=fractions)), tmp_path / name)
    (tmp_path / "unplanned/RP.dcm").unlink(), (tmp_path / "unplanned/RD.dcm").unlink()
    table = TableSchema(course={"fractions": [15, 35]})

    def taken(record):
        try:
            return bool(record.load())
        except Unusable as fault:
            assert "15 to 35 fractions" in str(fault)
            return False

    records = find_patients(tmp_path, columns=table)
    to_predict = find_patients(tmp_path, columns=table.without_outcomes(), settings=CohortSettings(dose_optional=True))
    assert ([*map(taken, records)], [*map(taken, to_predict)]) == ([True, False, False], [True, False, True])
    assert records[1].stamp != find_patients(tmp_path)[1].stamp


def test_a_patients_own_entry_replaces_only_the_keys_that_it_has():
    plans = PlanSettings(use="sum", dose="course", patients={"a": ["A"], "b": {"dose": "auto"}})
    found = [(plans.of(name).use, plans.of(name).dose) for name in "abc"]
    assert found == [(("A",), "course"), ("sum", "auto"), ("sum", "course")]
