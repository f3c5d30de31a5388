"""A task that is spread over the standard files, as all of rtfed's own are."""

import inspect
from importlib import import_module
from pathlib import Path
from typing import Any

from rtfed.federation.task import F, M, S, Task


def _in(file: str, function: str, otherwise: Any = None) -> Any:
    """A method that calls this function of the task's own `file`. It may be left out only if there is a default."""

    def method(task: "StandardTask[Any, Any, Any]", *arguments: object, **keywords: object) -> object:
        module = import_module(f"..{file}", task.module_name)
        if otherwise and not hasattr(module, function):
            return otherwise(task, *arguments, **keywords)
        return getattr(module, function)(*arguments, **keywords)

    return method


class StandardTask(Task[S, F, M]):
    """Subclass it in `task.py`. The other files are imported on first use, so a real site never loads a simulator."""

    module_name: str

    features = _in("features", "features_of")
    releases = _in("model", "releases")
    fit = _in("model", "fit")
    adapt = _in("model", "adapt")
    score = _in("model", "score")
    score_briefly = _in("model", "score_briefly", Task.score_briefly)
    prediction = _in("predict", "prediction")
    predict = _in("predict", "predict")
    report = _in("report", "report")
    demo = _in("demo", "demo")
    demo_sites = _in("demo", "sites", Task.demo_sites)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if (file := Path(inspect.getfile(cls))).name == "task.py":
            cls.module_name, cls.study_file = cls.__module__, file.with_name("study.toml")
