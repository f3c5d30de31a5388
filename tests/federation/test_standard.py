from importlib import import_module, invalidate_caches

import pytest

from rtfed.errors import InputError
from rtfed.studies.registry import load_study, settings_of
from rtfed.tasks.outcome.task import Outcome

TASK = """
from rtfed.federation.task import StandardTask

class Bare(StandardTask):
    name = "bare"
    defaults = reads = None
"""


def test_a_standard_task_may_leave_out_what_any_task_may(tmp_path, monkeypatch):
    (tmp_path / "bare_task").mkdir()
    (tmp_path / "bare_task" / "task.py").write_text(TASK)
    for name in ("__init__", "features", "model", "predict"):
        (tmp_path / "bare_task" / f"{name}.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(TypeError, match=r"lacks its demo\.py"):
        import_module("bare_task.task").Bare()
    (tmp_path / "bare_task" / "demo.py").touch()
    invalidate_caches()
    task = import_module("bare_task.task").Bare()
    assert not task.report(None)
    with pytest.raises(InputError, match="only as files"):
        task.prediction(None, None, None, None)


@pytest.mark.parametrize("module", ["a_notebook", "another_package.task"])
def test_a_subclass_of_a_task_keeps_its_files_wherever_it_is_defined(module):
    task = type("Mine", (Outcome,), {"__module__": module})()
    assert task.study_file == Outcome.study_file
    assert task.demo(settings_of(load_study("outcome")), 0)
