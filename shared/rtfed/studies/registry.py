"""From a study file to its installed task, its settings and its plan."""

from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import entry_points
from itertools import chain, count
from pathlib import Path
from typing import Any

from rtfed.errors import InputError
from rtfed.federation.task import AnyTask
from rtfed.planning.protocol import load_protocol, shipped_protocols
from rtfed.privacy.budget import PrivacyBudget, allocate_budget, planned
from rtfed.privacy.release import Release
from rtfed.schema.body_region import SHIPPED, load_region
from rtfed.schema.documents import Document, as_toml, read_toml, validated
from rtfed.schema.regional import Regional
from rtfed.schema.study import Study

DEFAULT_DELTA = 1e-5
_NOISY = "noisy"
_registered: dict[str, AnyTask] = {}


def task_names() -> list[str]:
    return sorted({*entry_points(group="rtfed.tasks").names, *_registered})


def register_task(task: AnyTask) -> None:
    """Makes a task that is not installed, such as one from a notebook, known to this process."""
    if task.name in entry_points(group="rtfed.tasks").names:
        raise InputError(f'A task "{task.name}" is installed already. Choose another name.')
    _registered[task.name] = task


def unused_task_name(wanted: str) -> str:
    """`wanted`, or if a task has been registered under it, `wanted-2` and so on."""
    names = chain([wanted], (f"{wanted}-{number}" for number in count(2)))
    return next(name for name in names if name not in _registered)


def load_task(name: str) -> AnyTask:
    return _registered.get(name) or _installed_task(name)


@cache
def _installed_task(name: str) -> AnyTask:
    for point in entry_points(group="rtfed.tasks", name=name):
        task: AnyTask = point.load()
        return task
    raise InputError(f'No task "{name}" is installed. The installed tasks are: {", ".join(task_names())}.')


def load_study(source: str | Path) -> Study:
    """A study file, or the default study of the task with this name, checked in full."""
    path = load_task(source).study_file if isinstance(source, str) and source in task_names() else Path(source)
    if not path.is_file():
        raise InputError(f"{source} is neither a study file nor a task. The tasks are: {', '.join(task_names())}.")
    study = validated(Study, spelt_out(read_toml(path), path.parent), str(path))
    try:
        check_settings(study)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return study


def check_settings(study: Study) -> None:
    if study.settings.get(_NOISY, study.private) != study.private:
        raise InputError(f'[settings]: {_NOISY} follows from the study\'s "privacy". Delete that line.')
    if not study.evaluate_only:  # An evaluation is checked once it has its model's columns and settings.
        releases_of(study)


def changed(study: Study, **changes: object) -> Study:
    return validated(Study, study.model_dump() | changes, "The study")


def settings_of(study: Study) -> Any:
    """The task's defaults for a study with noise, or for one without, under the study's own settings.

    Two fields, if the task's settings have them, come from the study itself: `table` and `noisy`.
    """
    defaults = load_task(study.task).defaults(private=study.private)
    content = _merged(default_settings(study), study.settings)
    if "table" in study.settings:
        raise InputError("[settings]: the clinical columns belong under [table].")
    if "table" in content:
        content["table"] = study.table
    if _NOISY in type(defaults).model_fields:
        content[_NOISY] = study.private
    return validated(type(defaults), content, "[settings]")


def default_settings(study: Study) -> dict[str, Any]:
    """What the study's own settings replace: the task's defaults for its privacy, and those that its region implies."""
    defaults = load_task(study.task).defaults(private=study.private)
    return {**defaults.model_dump(), **_implied(defaults, study)}


def releases_of(study: Study) -> Sequence[Release[Any]]:
    """The releases as the study's plan has them, if they are within the hard limits. It does no accounting."""
    task, settings = load_task(study.task), settings_of(study)
    releases = task.evaluation_releases(settings) if study.evaluate_only else task.releases(settings)
    if study.evaluate_only and not releases:
        raise InputError(f'The task "{study.task}" has no scores, so evaluate_only does not apply to it.')
    return planned(releases, shared_noise=study.private and study.honest_sites > 1)


def budget_of(study: Study, *, delta: float = DEFAULT_DELTA) -> PrivacyBudget:
    epsilon = study.epsilon if study.private else None
    return allocate_budget(releases_of(study), epsilon=epsilon, delta=delta, honest_sites=study.honest_sites)


def refuse_demo_settings(study: Study) -> None:
    """They need what only a simulator knows, so real patients would pay for sums that hold nothing but noise."""
    for key, value in load_task(study.task).demo_settings.items():
        if key in study.settings and study.settings[key] == value:
            raise InputError(
                f"[settings]: {key} = {as_toml(value)} is only for simulations on generated patients."
                " A real study must leave it out, or give it another value."
            )


def spelt_out(content: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A file may name its region and its protocol. The study holds them in full, so no site looks a name up."""
    settings = content.get("settings")
    for key, load, shipped in (("region", load_region, SHIPPED), ("protocol", load_protocol, shipped_protocols())):
        if isinstance(settings, dict) and isinstance(name := settings.get(key), str):
            settings[key] = load(name if name in shipped else folder / name).model_dump(mode="json")
    return content


def _implied(defaults: Document, study: Study) -> dict[str, Any]:
    if not isinstance(defaults, Regional) or study.settings.get("region") is None:
        return {}
    region = validated(Regional, {"region": study.settings["region"]}, "[settings]").region
    return defaults.implied_by(region) if region else {}


def _merged(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(defaults)
    for key, value in given.items():
        both_tables = isinstance(value, dict) and isinstance(defaults.get(key), dict)
        merged[key] = _merged(defaults[key], value) if both_tables else value
    return merged
