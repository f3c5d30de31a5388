"""A task that is spread over the standard files, as all of rtfed's own are."""

import inspect
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rtfed.federation.task import F, M, S, Task
from rtfed.schema.scores import Metric


def _in(file: str, function: str, otherwise: Any = None) -> Any:
    """A method that calls this function of the task's own `file`. It may be left out only if there is a default."""

    def method(task: "StandardTask[Any, Any, Any]", *arguments: object, **keywords: object) -> object:
        module = f"{task.package}.{file}"
        if otherwise and not (find_spec(module) and hasattr(import_module(module), function)):
            return otherwise(task, *arguments, **keywords)
        return getattr(import_module(module), function)(*arguments, **keywords)

    return method


class StandardTask(Task[S, F, M]):
    """Subclass it in `task.py`. The other files are imported on first use, so a real site never loads a simulator."""

    package: str
    main_metric: Metric
    """If it depends on the settings, override `metric` instead."""

    features = _in("features", "features_of")
    releases = _in("model", "releases")
    fit = _in("model", "fit")
    adapt = _in("model", "adapt")
    score = _in("model", "score")
    score_briefly = _in("model", "score_briefly", Task.score_briefly)
    prediction = _in("predict", "prediction", Task.prediction)
    predict = _in("predict", "predict")
    report = _in("report", "report", Task.report)
    demo = _in("demo", "demo")
    demo_sites = _in("demo", "sites", Task.demo_sites)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        package, _, file = cls.__module__.rpartition(".")
        if file == "task" and not hasattr(cls, "package"):  # A task's subclass keeps that task's files.
            cls.package, cls.study_file = package, Path(inspect.getfile(cls)).with_name("study.toml")

    def metric(self, settings: S) -> Metric:
        return self.main_metric
