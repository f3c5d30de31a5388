"""A study file's values as they are typed into fields, and written back."""

import tomllib
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rtfed.schema.study import Study
from rtfed.studies.registry import settings_of
from rtfed_server.draft_check import settings_defaults
from rtfed_server.editing import add_item, take_typed
from rtfed_server.study_form import study_form
from rtfed_server.study_text import rewritten

CONTENT = """
task = "outcome"
settings.models = [{}]
table.eligible = [{ column = "x" }]
table.columns.x = { type = "number" }
"""
RANGE, CUTS = "table.columns.x.range", "table.columns.x.cuts"


def entry(name):
    return next(one for one in study_form(tomllib.loads(CONTENT), {}).all_entries() if one.name == name)


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        *((RANGE, text, [18, 100]) for text in ("18 to 100", "18-100", "18 - 100", "18\N{EN DASH}100", "18, 100")),
        (RANGE, "-5 to -1.5", [-5, -1.5]),
        (RANGE, "-5 -1", [-5, -1]),
        (RANGE, "\N{MINUS SIGN}5;1e-3", [-5, 0.001]),
        (RANGE, "0 to 1,5", [0, "1,5"]),
        (CUTS, "1,5", ["1,5"]),
        (CUTS, "1\t2\N{NO-BREAK SPACE}3,", [1, 2, 3]),
        ("epsilon", "1e999", "1e999"),
        ("table.columns.x.levels", "T1, or less\n\n 2 ", ["T1, or less", "2"]),
        ("table.columns.x.codes", ">=3 = high\n1=low", {">=3": "high", "1": "low"}),
        ("table.eligible.0.at_least", "2020-03-14", date(2020, 3, 14)),
        ("settings.models.0.splines", "age = 3\ndose = 10, 30, 50", {"age": 3, "dose": [10, 30, 50]}),
        ("settings.models.0.interactions", "age, smoker", [["age", "smoker"]]),
    ],
)
def test_what_is_typed_is_read_as_meant_or_left_as_text_for_the_check_to_refuse(name, text, value):
    assert entry(name).read(text) == value
    assert entry(name).shape.can_hold(value)


def test_a_value_that_a_field_would_garble_is_left_alone():
    content = tomllib.loads(CONTENT.replace("[{}]", '[{ interactions = [["a, b", "c"]] }]'))
    take_typed(content, study_form(content, {}), {"settings.models.0.interactions": "a, b, c\nd, e"})
    assert content["settings"]["models"] == [{"interactions": [["a, b", "c"]]}]


def test_a_number_in_quotation_marks_is_mended_by_sending_its_field():
    content = {"task": "kbp", "epsilon": "4.0"}
    take_typed(content, study_form(content, {}), {"epsilon": "4.0"})
    assert content == {"task": "kbp", "epsilon": 4.0}


def test_an_empty_field_is_the_default_and_none_is_an_empty_list(tmp_path):
    content = {"task": "pneumonitis", "settings": {"small": {"schedule": {"rounds": 3}}}}
    form = study_form(content, settings_defaults(content, tmp_path))
    take_typed(content, form, {"settings.small.schedule.rounds": "", "settings.baselines": "None"})
    assert content["settings"] == {"baselines": []}


def test_a_default_list_is_written_out_as_it_is_before_it_is_changed(tmp_path):
    content = {"task": "plan-review"}
    add_item(content, study_form(content, settings_defaults(content, tmp_path)), "settings.learners")
    assert content["settings"]["learners"]
    assert settings_of(Study(**content)) == settings_of(Study(task="plan-review"))


VALUES = st.recursive(
    st.text() | st.booleans() | st.integers(-99, 99) | st.floats(allow_nan=False) | st.dates(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc") | st.text(), inner, max_size=3),
    max_leaves=8,
)


@given(st.dictionaries(st.sampled_from("abc") | st.text(), VALUES, max_size=3))
def test_any_content_is_written_so_that_it_reads_back_the_same(content):
    assert tomllib.loads(rewritten("c.a = 1  # one\n[[a]]\nb = 2\n[b.a]\nc = 3\n[[a]]\n", content)) == content
