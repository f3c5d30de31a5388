import json

import pytest

from rtfed.studies.counting import Count, why_hopeless
from rtfed.studies.forecast import Forecaster, forecast
from rtfed.studies.registry import changed, load_study, task_names

OUTCOME = load_study("outcome")


def checked(rtfed, *arguments):
    done = rtfed("study", "check", *arguments, "--json")
    assert done.status == 0, done.err
    return {row["id"]: row for row in json.loads(done.out)}


@pytest.mark.parametrize("task", task_names())
def test_every_task_needs_fewer_patients_with_more_trust_and_answers_from_then_on(task):
    study = load_study(task)
    own, shared, exact = (way.patients_needed for way in forecast(study, [50] * 8))
    assert own > max(shared, exact)
    forecaster = Forecaster(study, 8)
    assert [forecaster.answers(factor * own) for factor in (0.25, 0.9, 1, 2, 50)] == [False, False, True, True, True]


def test_three_sites_of_twelve_can_answer_for_kbp_only_without_noise(rtfed):
    verdicts = checked(rtfed, "kbp", "--patients", "12,12,12")
    assert list(verdicts) == ["own-noise", "shared-noise", "exact"]
    assert (verdicts["own-noise"]["answers"], verdicts["own-noise"]["beats_alone"]) == (False, False)
    assert (verdicts["exact"]["answers"], verdicts["exact"]["beats_alone"]) == (True, True)
    words = " ".join(rtfed("study", "check", "kbp", "--patients", "12", "--sites", "3").out.split())
    assert "Recommended: exact sums" in words
    assert "give up differential privacy" in words


def test_two_sites_are_not_promised_exact_sums(rtfed):
    exact = checked(rtfed, "outcome", "--patients", "500, 900")["exact"]
    assert (exact["possible"], exact["answers"], exact["score"]) == (False, False, None)


def test_rarer_events_need_more_patients(rtfed):
    rare, common = (checked(rtfed, "outcome", "--patients", "90,90,90", "--events", share) for share in (0.03, 0.4))
    assert rare["own-noise"]["patients_needed"] > 2 * common["own-noise"]["patients_needed"]


@pytest.mark.parametrize(
    "arguments",
    [
        ("--patients", "12,x"),
        ("--patients", "1,250,040"),
        ("--patients", "0"),
        ("--patients", "5,5", "--sites", "3"),
        ("--json",),
        ("--patients", "9", "--best", "75"),
    ],
)
def test_a_mistake_in_the_sizes_is_named(arguments, rtfed):
    done = rtfed("study", "check", "outcome", *arguments)
    assert (done.status, arguments[-2 if "--best" in arguments else 0] in done.err) == (2, True)


def test_a_study_is_hopeless_only_if_the_noise_in_its_count_leaves_no_doubt():
    assert "too few" in why_hopeless(OUTCOME, 3, Count(12, 10))
    assert not why_hopeless(OUTCOME, 3, Count(12, 1000))
    assert not why_hopeless(OUTCOME, 3, Count(2000, 10))
    assert not why_hopeless(changed(OUTCOME, privacy="none"), 3, Count(12, 0))
