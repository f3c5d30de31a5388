"""The studies that are being built. Each is a study file in the home, which need not be valid yet."""

import re
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from rtfed.errors import InputError
from rtfed.files import file_sha256, private_folder, write_whole
from rtfed.locks import in_turn
from rtfed.schema.documents import MAX_DOCUMENT_BYTES, Document, parse_toml, toml_text
from rtfed.schema.stored import read_stored, write_stored
from rtfed.schema.study import Study
from rtfed.studies.registry import load_task
from rtfed_server.draft_check import Faults, checked, settings_defaults
from rtfed_server.editing import Content, named_sites, take_sites, take_typed
from rtfed_server.home import ServerHome
from rtfed_server.journal import chosen_study
from rtfed_server.opening import begin_study, terms_for
from rtfed_server.study_form import Group, study_form
from rtfed_server.study_text import rewritten, text_of

ASSUMPTIONS = ("patients", "events", "best")


class Draft(Document):
    format: Literal[1] = 1
    id: str
    text: str
    """Of the study file."""
    title: str
    task: str
    notes: tuple[str, ...] = ()
    """How a table was understood."""
    assumed: Mapping[str, str] = {}
    """What the forecast rests on, as it was typed. It is no part of the study."""
    edition: int = 0
    """Counts the changes. A form is sent whole, so one that was shown before a change would undo it."""
    editor: str | None = None
    """The page whose form made the last change, and so still shows the draft as it is."""
    changed: datetime


@dataclass(frozen=True)
class Reviewed:
    draft: Draft
    content: Content
    form: Group
    faults: Mapping[str, str]
    """By field, as in `Faults`."""
    study: Study | None
    """As it would be offered. None if the file has faults; those of the roster alone do not count."""
    enrolled: Sequence[str]
    named: Sequence[str]
    """The sites that the file names."""
    lacks_model: bool


class Drafts:
    def __init__(self, opened: Callable[[], AbstractContextManager[ServerHome]]) -> None:
        self._opened = opened

    def all(self) -> list[Draft]:
        """The latest first."""
        found = []
        with self._opened() as home:
            for file in home.drafts_folder.glob("[!.]*.json"):
                with suppress(FileNotFoundError):  # It has just been run or discarded.
                    found.append(read_stored(Draft, file))
        return sorted(found, key=lambda draft: draft.changed, reverse=True)

    def new(self, text: str, model: Path | None = None, notes: Sequence[str] = (), where: str = "The file") -> str:
        """Returns the draft's ID. It keeps a copy of the model."""
        draft = Draft(id=secrets.token_hex(4), notes=tuple(notes), **_stored(text, where))
        with self._opened() as home:
            private_folder(home.drafts_folder)
            if model:
                write_whole(_model_file(home, draft.id), model.read_bytes(), mode=0o600)
            write_stored(_file(home, draft.id), draft)
        return draft.id

    def from_file(self, path: Path) -> str:
        return self.new(toml_text(path), where=path.name)

    def from_study(self, study: str) -> str:
        with self._opened() as home:
            folder = chosen_study(home.studies_folder, study)
        return self.new(text_of(folder), folder.start_file if folder.start_file.exists() else None)

    def get(self, name: str) -> Draft:
        with self._opened() as home:
            return _read(home, name)

    def review(self, name: str) -> Reviewed:
        with self._opened() as home:
            draft, model = _read(home, name), _model(home, name)
            content, form = _opened_up(home, draft)
            faults = Faults(form)
            valid = checked(content, home.drafts_folder, model if "start_from" in content else None, faults)
            study = valid[0] if valid else None
            if study:
                with faults.under("sites"):
                    terms_for(home, study)
            enrolled = [site.member.name for site in home.roster.enrolled()]
        lacks_model = "start_from" in content and not _is_named(model, content)
        return Reviewed(draft, content, form, faults.by_field, study, enrolled, named_sites(content), lacks_model)

    def edit(
        self,
        name: str,
        edition: int,
        page: str,
        typed: Mapping[str, str],
        sites: Sequence[str],
        reshape: Callable[[Content, Group], None] | None = None,
    ) -> None:
        """Keeps what a form holds, right or wrong.

        Args:
            name: The draft's ID.
            edition: Of the draft when the form was drawn.
            page: Tells that drawing of the form from all others.
            typed: By the names of its fields, and of the `ASSUMPTIONS`.
            sites: Those that are chosen. None at all means every site.
            reshape: Then adds or removes a part.
        """
        with self._in_turn() as home:
            draft = _read(home, name, edition, page)
            content, form = _opened_up(home, draft)
            take_typed(content, form, typed)
            take_sites(content, sites)
            if reshape:
                reshape(content, form)
            said = {key: typed.get(key, draft.assumed.get(key, "")).strip()[:4000] for key in ASSUMPTIONS}
            text, assumed = rewritten(draft.text, content), {key: words for key, words in said.items() if words}
            if (text, assumed) != (draft.text, draft.assumed):
                _change(home, draft, text, assumed=assumed, editor=None if reshape else page)

    def rewrite(self, name: str, edition: int, text: str) -> None:
        with self._in_turn() as home:
            _change(home, _read(home, name, edition), text.replace("\r\n", "\n").rstrip() + "\n", editor=None)

    def attach(self, name: str, model: Path) -> None:
        """The model that the file names."""
        with self._in_turn() as home:
            if not _is_named(model, parse_toml(_read(home, name).text, "The file")):
                raise InputError(f"{model.name} is not the model that the study names: its SHA-256 is another.")
            write_whole(_model_file(home, name), model.read_bytes(), mode=0o600)

    def discard(self, name: str) -> None:
        with self._in_turn() as home:
            _discard(home, _read(home, name))

    def begin(self, name: str, edition: int) -> str:
        """Makes a study of the draft as it was reviewed, and returns its ID. No site is offered it until it is run."""
        with self._in_turn() as home:
            draft = _read(home, name, edition)
            content, form = _opened_up(home, draft)
            model, faults = _model(home, name) if "start_from" in content else None, Faults(form)
            if not (valid := checked(content, home.drafts_folder, model, faults)):
                raise InputError(" ".join(faults.by_field.values()))
            folder = begin_study(home, *valid)
            write_whole(folder.text_file, draft.text.encode(), mode=0o600)
            _discard(home, draft)
            return folder.id

    @contextmanager
    def _in_turn(self) -> Iterator[ServerHome]:
        with self._opened() as home, in_turn(home.folder / "drafts.lock", "another console"):
            yield home


def _stored(text: str, where: str = "The file") -> dict[str, Any]:
    """Of a text that a form can show: it is TOML, and names an installed task."""
    if len(text.encode()) > MAX_DOCUMENT_BYTES:
        raise InputError(f"A study file may have at most {MAX_DOCUMENT_BYTES >> 20} MB.")
    content = parse_toml(text, where)
    if not isinstance(task := content.get("task"), str):
        raise InputError(f"{where} names no task, so it is not a study file.")
    load_task(task)
    return {"text": text, "task": task, "title": str(content.get("title") or task)[:200], "changed": datetime.now(UTC)}


def _change(home: ServerHome, draft: Draft, text: str, **more: object) -> None:
    changes = _stored(text) | {"edition": draft.edition + 1} | more
    write_stored(_file(home, draft.id), draft.model_copy(update=changes))


def _opened_up(home: ServerHome, draft: Draft) -> tuple[Content, Group]:
    content = parse_toml(draft.text, "The file")
    return content, study_form(content, settings_defaults(content, home.drafts_folder))


def _file(home: ServerHome, name: str) -> Path:
    return home.drafts_folder / f"{name}.json"


def _model_file(home: ServerHome, name: str) -> Path:
    return home.drafts_folder / f"{name}.rtfed"


def _model(home: ServerHome, name: str) -> Path | None:
    return file if (file := _model_file(home, name)).exists() else None


def _is_named(model: Path | None, content: Content) -> bool:
    return model is not None and file_sha256(model) == content.get("start_from")


def _read(home: ServerHome, name: str, edition: int | None = None, page: str | None = None) -> Draft:
    if not (re.fullmatch(r"[0-9a-f]{8}", name) and _file(home, name).exists()):
        raise InputError("There is no such draft. It may have been run or discarded; see Studies.")
    draft = read_stored(Draft, _file(home, name))
    if edition not in (None, draft.edition) and (page is None or page != draft.editor):
        raise InputError("The draft has been changed on another page, so this was not kept. Open the draft again.")
    return draft


def _discard(home: ServerHome, draft: Draft) -> None:
    _file(home, draft.id).unlink()
    _model_file(home, draft.id).unlink(missing_ok=True)
