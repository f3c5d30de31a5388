"""What every installed task must keep, whoever wrote it."""

from functools import cache, partial

import numpy as np
import pytest

from rtfed.federation.studies import changed, load_study, load_task, plan_of, settings_of, task_names
from rtfed.privacy.release import clipped_sum
from rtfed.privacy.training import Training
from rtfed.schema import tensors
from rtfed_sim.audit.canaries import extreme_versions

STUDIES = {name: load_study(name) for name in task_names()}
STUDIES["kbp-paper"] = changed(STUDIES["kbp"], settings={"model": "paper"})
every_study = pytest.mark.parametrize("name", STUDIES)


@cache
def demo_features(name):
    task, settings = load_task(STUDIES[name].task), settings_of(STUDIES[name])
    return [task.features(record.load(), settings, labelled=True) for record in task.demo(settings, 0)[:3]]


@every_study
def test_adding_any_one_patient_moves_each_sum_by_at_most_its_clip(name):
    *others, one = demo_features(name)
    rng = np.random.default_rng(0)
    for allowance in plan_of(STUDIES[name]).allowances.values():
        release = allowance.release
        if isinstance(release, Training):
            continue
        parameters = rng.normal(0, 0.1, release.parameters)
        before = clipped_sum(release, others, parameters, bound=allowance.bound)
        moves = [
            np.linalg.norm(clipped_sum(release, [*others, added], parameters, bound=allowance.bound) - before)
            for added in (one, *extreme_versions(one))
        ]
        assert 0 < max(moves) <= release.clip * (1 + 1e-6), release.name


@every_study
def test_adding_any_one_patient_moves_each_training_step_by_at_most_its_clip(name):
    other, one, _ = demo_features(name)
    rng = np.random.default_rng(0)
    for allowance in plan_of(STUDIES[name]).allowances.values():
        if not isinstance(release := allowance.release, Training):
            continue
        *_, public, weights = release.unpack(rng.normal(0, 0.1, release.parameters))
        step = partial(release.objective.clipped_sum, weights, public, bound=allowance.bound)
        seeds = rng.integers(2**63, size=(2, 4), dtype=np.uint64)
        before = step([(other, seeds[0])], strict=True)
        moves = [
            np.linalg.norm(step([(added, seeds[1]), (other, seeds[0])]) - before)
            for added in (one, *extreme_versions(one))
        ]
        assert 0 < np.max(moves) <= release.clip * (1 + 1e-6), release.name


@every_study
def test_the_plan_spends_exactly_the_studys_epsilon(name):
    assert plan_of(STUDIES[name]).epsilon() == pytest.approx(STUDIES[name].epsilon, rel=0.01)
    assert plan_of(STUDIES[name]).epsilon() <= STUDIES[name].epsilon * (1 + 1e-9)


@every_study
def test_features_are_the_same_with_noise_and_without(name):
    task = load_task(STUDIES[name].task)
    with_noise, without = (settings_of(changed(STUDIES[name], privacy=privacy)) for privacy in ("private", "none"))
    assert task.feature_settings(with_noise) == task.feature_settings(without)
    again = task.features(task.demo(without, 0)[0].load(), without, labelled=True)
    assert tensors.to_bytes(again, "") == tensors.to_bytes(demo_features(name)[0], "")
