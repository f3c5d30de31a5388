import math
import tomllib
from datetime import date

import pytest

from rtfed.errors import InputError
from rtfed.schema.columns import TableSchema
from rtfed.schema.derived import Completion, Invalid
from rtfed.schema.documents import as_toml, validated

STUDY = """
in_order = [["start", "relapse", "last_seen"]]
eligible = [{ column = "age", at_least = 18 }, { column = "stage", none_of = ["Tx"] }]
[columns]
years = { type = "number", unit = "years", range = [0, 30], difference = ["end", "start"] }
end = { type = "date", first_of = ["relapse", "last_seen"] }
event = { type = "yes-no", present = "relapse" }
start = { type = "date" }
relapse = { type = "date", if_missing = "keep", outcome = true }
last_seen = { type = "date", outcome = true }
age = { type = "number", unit = "years", range = [0, 120] }
age_group = { type = "category", levels = ["young", "old"], group = "age", cuts = [65] }
volume = { type = "number", range = [0, 999], fill = 20, if_invalid = "missing" }
log_volume = { type = "number", range = [-3, 7], log = "volume" }
stage = { type = "category", levels = ["T1", "T2", "T3", "Tx"], if_missing = "keep" }
late = { type = "yes-no", group = "stage", groups = {no = ["T1", "T2"], yes = ["T3"]}, missing = ["Tx"], fill = false }
"""
ROW = {"start": date(2016, 1, 1), "last_seen": date(2020, 1, 1), "age": 65.0, "volume": math.e, "stage": "T3"}


def schema(text=STUDY):
    return validated(TableSchema, tomllib.loads(text), "study.toml")


def completed(**changes):
    return Completion(schema())(ROW | changes)


def test_derived_columns_follow_their_formulas_in_any_order_of_declaration():
    row = completed()
    assert row.faults == ()
    derived = {name: row.values[name] for name in ("years", "event", "age_group", "log_volume", "late")}
    assert derived == {"years": 4, "event": 0, "age_group": "old", "log_volume": 1, "late": 1}
    relapsed = completed(relapse=date(2016, 1, 11), age=64.9).values
    assert (relapsed["years"], relapsed["event"], relapsed["age_group"]) == (pytest.approx(10 / 365.25), 1, "young")


def test_a_missing_value_is_filled_kept_or_costs_the_patient_as_the_study_says():
    row = completed(volume=Invalid("volume is bad."), stage=None)
    assert (row.values["volume"], row.values["stage"], row.values["late"], row.faults) == (20, None, 0, ())
    assert row.remarks == ("volume is bad. It is taken as missing.",)
    assert completed(age=None).faults == ("age is missing, and the study needs it.",)


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"age": 17.0, "start": None}, "not eligible: the study asks that age is at least 18."),
        ({"stage": "Tx"}, "not eligible: the study asks that stage is not Tx."),
        ({"relapse": date(2021, 1, 1)}, "dates out of order: last_seen (2020-01-01) is before relapse (2021-01-01)."),
        ({"last_seen": date(2015, 1, 1)}, "dates out of order: end (2015-01-01) is before start (2016-01-01)."),
        ({"volume": 0.0}, "volume is 0, which has no logarithm."),
        ({"start": date(1980, 1, 1)}, "years, from end and start, is 40; expected a number of years from 0 to 30."),
    ],
)
def test_a_patient_is_left_out_with_the_cause(changes, fault):
    assert completed(**changes).faults[0] == fault


def test_a_new_patient_needs_no_outcome_and_nothing_made_from_one():
    before = schema().without_outcomes()
    assert set(schema().columns) - set(before.columns) == {"relapse", "last_seen", "end", "years", "event"}
    assert Completion(before)(ROW | {"last_seen": None}).faults == ()


def test_a_schema_survives_being_sent_as_json():
    sent = schema(STUDY.replace("at_least = 18 }", 'at_least = 18 }, { column = "start", at_most = 2019-12-31 }'))
    assert TableSchema.model_validate_json(sent.model_dump_json()) == sent
    assert TableSchema.model_validate(sent.model_dump(mode="json")) == sent


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (", range = [0, 120]", "", "has a range"),
        ('log = "volume"', 'log = "volum"', '"volum" is used'),
        ('log = "volume"', 'log = "log_volume"', "from itself"),
        ('log = "volume"', 'log = "stage"', "a log is a number"),
        ("fill = 20", "fill = 1000", "within the range"),
        (', missing = ["Tx"]', "", '"Tx" must be in exactly one group'),
        ('none_of = ["Tx"]', 'none_of = ["T9"]', '"T9" is not one of'),
        ("cuts = [65]", "cuts = [65, 70]", "one fewer"),
        ('if_missing = "keep", outcome', "outcome", "could never be missing"),
        ('unit = "years", range = [0, 30]', 'unit = "Gy", range = [0, 30]', "a difference is"),
        ("at_least = 18", "at_least = 2020-01-01", "does not suit"),
    ],
)
def test_a_study_that_does_not_fit_together_is_refused(old, new, message):
    with pytest.raises(InputError, match=message):
        schema(STUDY.replace(old, new))


def test_any_text_written_as_toml_stays_that_text():
    text = 'a"\\\n[x]\x7f\u202e é 😀'
    assert tomllib.loads(f"k = {as_toml({text: [text, 1.5, True]})}") == {"k": {text: [text, 1.5, True]}}
