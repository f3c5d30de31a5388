import subprocess
import sys

import numpy as np
import pytest

from rtfed.errors import InputError
from rtfed.schema import tensors
from rtfed.schema.patient import Patient, Unusable
from rtfed.studies.registry import changed, load_study, settings_of
from rtfed.tasks.adaptation.features import features_of
from rtfed.tasks.adaptation.methods.courses import CHANGES, LEVELS, variables

STUDY = load_study("adaptation")
SETTINGS = settings_of(STUDY)


def patient(*missed, **changes):
    """2.4 Gy a fraction, which is 24.8 Gy in EQD2 for ten, and then 3 Gy. `mtv_4=9` changes week 4."""
    rows = [
        {"week": 0, "mtv": 80, "dose_per_fraction": 2.4, "tumour_geud": 0, "lung_geud": 0},
        {"week": 2, "mtv": 50, "dose_per_fraction": 2.4, "tumour_geud": 24.8, "lung_geud": 5},
        {"week": 4, "mtv": 20, "dose_per_fraction": 3.0, "tumour_geud": 49.6, "lung_geud": 10},
        {"week": 6, "mtv": 10, "tumour_geud": 82.1, "lung_geud": 16, "local_control": 1, "pneumonitis": 0},
    ]
    for key, value in changes.items():
        rows[int(key[-1]) // 2][key[:-2]] = value
    return Patient("p", rows=tuple(row for row in rows if row["week"] not in missed))


@pytest.mark.parametrize("week", [0, 2, 4])
def test_a_missed_visits_doses_follow_from_the_others(week):
    course = features_of(patient(week), SETTINGS, labelled=True)
    assert course.dose_gy[:2].tolist() == [2.4, 2.4]
    assert course.geud_gy == pytest.approx(np.array([[0, 0], [24.8, 5], [49.6, 10], [82.1, 16]]))


def test_a_missing_final_tumour_geud_follows_from_the_linear_quadratic_model():
    course = features_of(patient(tumour_geud_6=None), SETTINGS, labelled=True)
    assert course.geud_gy[3, 0] == pytest.approx(49.6 + 30 * (3 + 10) / (2 + 10))


@pytest.mark.parametrize("weeks", [(0, 2, 4), (0, 4), (2, 4)])
def test_a_markers_level_and_change_are_the_least_squares_line_through_the_visits_it_has(weeks):
    course = features_of(patient(*{0, 2, 4}.difference(weeks)), SETTINGS, labelled=True)
    values = np.arcsinh([{0: 80, 2: 50, 4: 20}[week] for week in weeks])
    change, level = np.polyfit((np.array(weeks) - 2) / 4, values, 1)
    mtv, layout = SETTINGS.columns.index("mtv"), variables(course.columns + 1)
    state, known = layout.unpack(course.values[2]).state, layout.unpack(course.known).state
    assert [state[LEVELS][mtv], state[CHANGES][mtv]] == pytest.approx([level, change])
    assert not known[:, LEVELS][:, :mtv].any()
    assert not known[:, CHANGES][:, :mtv].any()


def test_a_real_site_loads_neither_the_simulator_nor_torch():
    site = f"""
import sys
from rtfed.schema.patient import Patient
from rtfed.studies.registry import load_study, load_task, settings_of

task, settings = load_task("adaptation"), settings_of(load_study("adaptation"))
assert task.releases(settings) and task.features(Patient("p", rows={patient().rows}), settings, labelled=True)
unwanted = {{"rtfed.phantoms.courses", "rtfed.phantoms.response", "torch"}}
print(len(unwanted & set(sys.modules)))
task.demo(settings, 0)
print(len(unwanted & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", site], capture_output=True, text=True).stdout.split() == ["0", "2"]


def test_a_prediction_sees_nothing_that_comes_after_the_decision():
    whole, so_far = (
        features_of(p, SETTINGS, labelled=False) for p in (patient(), patient(6, dose_per_fraction_4=None))
    )
    assert tensors.to_bytes(whole, "") == tensors.to_bytes(so_far, "")


@pytest.mark.parametrize(
    ("faulty", "cause"),
    [
        (patient(week_2=3), "row for week 3"),
        (patient(6), "no row for week 6"),
        (patient(2, 4), "missing in both week 2 and week 4"),
        (patient(lung_geud_4=5), "expected the dose delivered so far"),
        (patient(lung_geud_0=4), "rises from 0 in week 0"),
        (patient(tumour_geud_2=5, tumour_geud_4=10), "does not fit dose_per_fraction"),
        (patient(2, dose_per_fraction_0=None), "given in one of them"),
        (patient(4, lung_geud_6=None), "the final dose is unknown"),
    ],
)
def test_rows_that_make_no_course_are_refused_with_the_cause(faulty, cause):
    with pytest.raises(Unusable, match=cause):
        features_of(faulty, SETTINGS, labelled=True)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"settings": {"candidates": ["crp"]}}, 'needs "crp"'),
        ({"settings": {"markers": ["pneumonitis"]}}, "no dose or outcome"),
        ({"settings": {"total_gy": [86, 63]}}, "least, greatest"),
        ({"table": {}}, 'needs rows_by = "week"'),
    ],
)
def test_a_study_that_does_not_fit_its_table_is_refused(changes, cause):
    with pytest.raises(InputError, match=cause):
        settings_of(changed(STUDY, **changes))
