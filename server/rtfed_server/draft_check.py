"""Checks a draft as `rtfed study run` checks a file, but finds as many faults as it can, and the field of each."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rtfed.errors import InputError
from rtfed.schema.documents import Invalid, Place, validated
from rtfed.schema.study import Study
from rtfed.studies.registry import check_settings, default_settings, spelt_out
from rtfed.studies.starting import Start
from rtfed_server.opening import for_real_sites
from rtfed_server.study_form import Entry, Group, name_of

_BASICS = ("task", "table", "settings")


@dataclass
class Faults:
    form: Group
    by_field: dict[str, str] = field(default_factory=dict)
    """By the name of the nearest field or group. What has none is under the empty name."""

    @contextmanager
    def under(self, *place: str) -> Iterator[None]:
        """A mistake in the block ends it, and is noted."""
        try:
            yield
        except Invalid as invalid:
            for inner, fault in invalid.faults.items():
                self._note((*place, *inner), fault)
        except InputError as error:
            self._note(place, str(error))

    def _note(self, place: Place, fault: str) -> None:
        parts: list[Entry | Group] = [*self.form.all_entries(), *self.form.all_groups()]
        places = {("sites",), *(part.place for part in parts)}
        known = next(place[:end] for end in range(len(place), -1, -1) if place[:end] in places)
        if known in ((), ("settings",), ("table",)) and len(place) > len(known) and str(place[-1]) not in fault:
            fault = f"{'.'.join(map(str, place))}: {fault}"
        self.by_field.setdefault(name_of(known), fault)


def checked(
    content: Mapping[str, Any], folder: Path, model: Path | None, faults: Faults
) -> tuple[Study, Start | None] | None:
    """None if there are `faults`. A region or a protocol that is not shipped is sought in `folder`."""
    whole = study = None
    with faults.under("settings"):
        whole = _spelt_out(content, folder)
    if whole is None:
        return None
    with faults.under():
        study = validated(Study, whole, "The study")
    if study is None:
        with suppress(InputError):  # A slip in the epsilon need not hide one in the settings.
            study = _basic(whole)
    if study is None:
        return None
    with faults.under("settings"):
        check_settings(study)
    if not faults.by_field:
        with faults.under():
            return for_real_sites(study, model)
    return None


def settings_defaults(content: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """For the content's privacy and, if that can be read, its region."""
    plain = {"task": content["task"], "privacy": _privacy(content)}
    if isinstance(settings := content.get("settings"), dict) and "region" in settings:
        with suppress(InputError, OSError):
            regional = spelt_out(plain | {"settings": {"region": settings["region"]}}, folder)
            return default_settings(validated(Study, regional, "The study"))
    return default_settings(Study(**plain))


def _spelt_out(content: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    try:
        return spelt_out(deepcopy(dict(content)), folder)
    except (InputError, OSError) as error:
        fault = str(error).replace(f"{folder}{os.sep}", "")
        raise InputError(f"{fault} A draft has no files beside it. Give yours when you begin a new study.") from None


def _basic(content: Mapping[str, Any]) -> Study | None:
    if content.get("evaluate_only"):
        return None
    basics = {key: content[key] for key in _BASICS if key in content}
    return validated(Study, basics | {"privacy": _privacy(content)}, "The study")


def _privacy(content: Mapping[str, Any]) -> str:
    return "none" if content.get("privacy") == "none" else "private"
