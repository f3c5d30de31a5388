from dataclasses import replace
from pathlib import Path

import pytest

from rtfed.errors import InputError
from rtfed.files import file_sha256
from rtfed.schema.study import Study
from rtfed.studies.model_file import load_model
from rtfed.studies.registry import budget_of, changed, load_study, settings_of
from rtfed.studies.starting import with_start

MODELS = Path(__file__).parents[1] / "formats" / "1" / "models"


@pytest.mark.parametrize("task", ["plan-review", "pneumonitis"])
def test_a_private_study_cannot_ask_for_the_methods_of_one_without_noise(task, tmp_path):
    (tmp_path / "study.toml").write_text(f'task = "{task}"\n[settings]\nnoisy = false\n')
    with pytest.raises(InputError, match="noisy follows from"):
        load_study(tmp_path / "study.toml")
    study = load_study(task)
    offered = changed(study, settings=study.settings | {"noisy": False})
    assert budget_of(offered).outline() == budget_of(study).outline()


@pytest.mark.parametrize(
    ("task", "name", "key", "value"),
    [("adaptation", "exact", "score_by", "outcomes"), ("plan-review", "review-exact", "noisy", True)],
)
def test_an_evaluation_is_scored_in_its_own_way_whatever_its_model_was(task, name, key, value, tmp_path):
    file = load_model(MODELS / task / f"{name}.rtfed")
    settings = file.card.settings | dict(file.task.demo_settings)
    replace(file, card=file.card.model_copy(update={"settings": settings})).save(path := tmp_path / "model.rtfed")
    study, _ = with_start(Study(task=task, evaluate_only=True, start_from=file_sha256(path)), path)
    assert getattr(settings_of(study), key) == value != settings[key]


@pytest.mark.parametrize(
    "name", ["outcome/logistic-exact", "survival/hazard-exact", "pneumonitis/regional-exact", "adaptation/exact"]
)
def test_a_drafted_evaluation_takes_its_columns_from_the_model(name, rtfed, tmp_path):
    model = MODELS / f"{name}.rtfed"
    (draft := tmp_path / "study.toml").write_text(
        rtfed("study", "new", model.parent.name, "--model", model, "--evaluate-only").out
    )
    study, start = with_start(load_study(draft), model)
    assert study.table == start.file.card.study.table
