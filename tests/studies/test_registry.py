import pytest

from rtfed.errors import InputError
from rtfed.studies.registry import budget_of, changed, load_study


@pytest.mark.parametrize("task", ["plan-review", "pneumonitis"])
def test_a_private_study_cannot_ask_for_the_methods_of_one_without_noise(task, tmp_path):
    (tmp_path / "study.toml").write_text(f'task = "{task}"\n[settings]\nnoisy = false\n')
    with pytest.raises(InputError, match="noisy follows from"):
        load_study(tmp_path / "study.toml")
    study = load_study(task)
    offered = changed(study, settings=study.settings | {"noisy": False})
    assert budget_of(offered).outline() == budget_of(study).outline()
