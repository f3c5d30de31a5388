"""The models that this site's physicists have signed off. A name stands for one file, of which the home keeps a copy.

No entry is ever deleted, so it can always be told which file a name stood for on a given day.
"""

import hashlib
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import AwareDatetime, StringConstraints

from rtfed.errors import InputError, RtfedError
from rtfed.files import file_sha256, private_folder, write_whole
from rtfed.listing import SHORT_ID
from rtfed.locks import in_turn
from rtfed.schema.card import Evidence
from rtfed.schema.documents import Document, validated
from rtfed.schema.scores import Estimate
from rtfed.schema.stored import read_stored, write_stored
from rtfed.schema.study import Digest, Name, Prose
from rtfed_client.home import SiteHome

if TYPE_CHECKING:
    from rtfed.studies.model_file import ModelFile

_FILE = "sign-offs.json"
_Person = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[^\p{C}]{1,100}$")]


class Commissioning(Document):
    """How a model did on this site's own patients, in the results of one study."""

    study: Digest
    held_out: int
    evidence: Evidence | None = None
    patients_with_residuals: int = 0
    outliers: int = 0
    """The patients among those who have one."""


class Decision(Document):
    by: _Person
    time: AwareDatetime
    note: Prose = ""


class SignOff(Document):
    name: Name
    sha256: Digest
    """Of the whole file."""
    weights_sha256: Digest
    task: Name
    arm: Name
    signed: Decision
    elsewhere: Evidence | None = None
    """From the model's card."""
    here: Commissioning | None = None
    evidence: str
    """Both in words, as the signer was shown them."""
    withdrawn: Decision | None = None

    @property
    def in_words(self) -> str:
        return f'Signed off as "{self.name}" by {self.signed.by} on {self.signed.time.astimezone():%Y-%m-%d}.'


class _SignOffs(Document):
    format: Literal[1] = 1
    entries: tuple[SignOff, ...] = ()


@dataclass(frozen=True)
class SignOffSummary:
    """The fields' names are the keys of the command's JSON."""

    id: str
    state: Literal["signed off", "withdrawn"]
    task: str
    arm: str
    sha256: str
    by: str
    time: str
    evidence: str
    note: str
    withdrawal: str | None


@dataclass(frozen=True)
class ChosenModel:
    file: "ModelFile"
    sign_off: SignOff | None

    @property
    def signature(self) -> str | None:
        """A sentence for what is made with the model, if somebody has signed it off."""
        return self.sign_off.in_words if self.sign_off else None


def sign_offs(home: SiteHome) -> tuple[SignOff, ...]:
    """The withdrawn ones too, in the order of their signing."""
    file = home.folder / _FILE
    return read_stored(_SignOffs, file).entries if file.exists() else ()


def summaries(home: SiteHome) -> list[SignOffSummary]:
    return [
        SignOffSummary(
            id=entry.name,
            state="withdrawn" if entry.withdrawn else "signed off",
            task=entry.task,
            arm=entry.arm,
            sha256=entry.sha256,
            by=entry.signed.by,
            time=f"{entry.signed.time:%Y-%m-%dT%H:%M:%SZ}",
            evidence=entry.evidence,
            note=entry.signed.note,
            withdrawal=_withdrawal(entry.withdrawn) if entry.withdrawn else None,
        )
        for entry in sign_offs(home)
    ]


def choose_model(home: SiteHome, model: Path | str) -> ChosenModel:
    """A model file, or a name under which one is signed off. A file that is signed off counts as such."""
    from rtfed.studies.model_file import load_model

    path, entries = Path(model), sign_offs(home)
    named = [entry for entry in entries if entry.name == str(model)]
    if named and path.is_file():
        raise InputError(f'"{model}" is both a file here and a signed-off name. For the file, give its full path.')
    if named:
        if withdrawn := named[-1].withdrawn:
            raise InputError(f'The sign-off of "{model}" was withdrawn {_withdrawal(withdrawn)}')
        return ChosenModel(load_model(checked_copy(home, named[-1])), named[-1])
    standing = [entry for entry in entries if not entry.withdrawn]
    if not path.exists() and standing:
        names = ", ".join(entry.name for entry in standing)
        raise InputError(f'"{model}" is neither a file nor a signed-off name. This site has: {names}.')
    file = load_model(path)
    digest = file_sha256(path) if standing else None
    return ChosenModel(file, next((entry for entry in reversed(standing) if entry.sha256 == digest), None))


def checked_copy(home: SiteHome, entry: SignOff) -> Path:
    path = _copy(home, entry.sha256)
    if not path.is_file() or file_sha256(path) != entry.sha256:
        raise RtfedError(f'{path} is missing, or is not the file that was signed off as "{entry.name}". Restore it.')
    return path


def sign_off(home: SiteHome, name: str, model: Path, *, by: str, note: str, replace: bool) -> SignOff:
    """A model that has no results at this site needs a `note`, which says what the sign-off rests on."""
    from rtfed.studies.evidence import on_card
    from rtfed.studies.model_file import load_model, model_from_bytes
    from rtfed_client.results import commissioning_of

    load_model(model)  # It refuses a file that is too large to read.
    content = model.read_bytes()
    file, decision = model_from_bytes(content, str(model)), _decision(by, note)
    here, interval = commissioning_of(home, file)
    if not (note.strip() or (here and here.evidence)):
        raise InputError(
            f"{model} has not been scored on this site's held-out patients by `rtfed client results`. To sign it off"
            ' all the same, say on what evidence, with --note "TEXT".'
        )
    fields = {
        "name": name,
        "sha256": hashlib.sha256(content).hexdigest(),
        "weights_sha256": file.weights_sha256,
        "task": file.card.task,
        "arm": file.card.arm,
        "signed": decision,
        "elsewhere": on_card(file.card, file.metric),
        "here": here,
        "evidence": " ".join(_evidence(file, here, interval)),
    }
    try:
        entry = validated(SignOff, fields, "")
    except InputError:
        raise InputError("A model's name has up to 64 letters, digits, dots, hyphens and underscores.") from None
    with _changing(home) as entries:
        if any(other.name == name and not other.withdrawn for other in entries):
            if not replace:
                raise InputError(f'A model is signed off as "{name}" already. Choose another name, or add --replace.')
            _withdraw(home, entries, name, _decision(by, f"Replaced by {entry.sha256[:SHORT_ID]}."))
        private_folder(home.folder / "models")
        write_whole(_copy(home, entry.sha256), content, mode=0o600)
        home.note("signed off", f"{name}, by {decision.by}: the file with the SHA-256 {entry.sha256}")
        entries.append(entry)
    return entry


def withdraw(home: SiteHome, name: str, *, by: str, note: str) -> None:
    with _changing(home) as entries:
        _withdraw(home, entries, name, _decision(by, note))


def _withdraw(home: SiteHome, entries: list[SignOff], name: str, decision: Decision) -> None:
    for place, entry in enumerate(entries):
        if entry.name == name and not entry.withdrawn:
            home.note("withdrawn", f"{name}, by {decision.by}: the file with the SHA-256 {entry.sha256}")
            entries[place] = entry.model_copy(update={"withdrawn": decision})
            return
    raise InputError(f'No model is signed off as "{name}". See: rtfed client models')


def _evidence(file: "ModelFile", here: Commissioning | None, interval: Estimate | None) -> Iterator[str]:
    from rtfed.studies.evidence import allows_advice, in_words, on_card

    metric, on_its_card = file.metric, on_card(file.card, file.metric)
    locally = here.evidence if here else None
    if here and locally:
        whom = f"{here.held_out} held-out patients here, in study {here.study[:SHORT_ID]}"
        yield f"On {whom}: {in_words(metric, locally.model_copy(update={'error': None}))}."
        if interval and math.isfinite(interval.low):
            low, high = (f"{end:z.{metric.decimals}f}" for end in (interval.low, interval.high))
            yield f"The score's 95% interval is {low} to {high}."
    else:
        yield "It has no score at this site."
    if here and here.patients_with_residuals:
        yield f"Of {here.patients_with_residuals} patients with residuals, {here.outliers} are outliers."
    if on_its_card and on_its_card != locally:
        yield f"By its card: {in_words(metric, on_its_card)}."
    if not (file.task.describes or allows_advice(on_its_card, locally)):
        yield "It has not been shown to beat the untrained model, and a sign-off does not change that."
    if file.card.simulated:
        yield "It was trained on simulated data."


def _decision(by: str, note: str) -> Decision:
    try:
        return validated(Decision, {"by": by, "time": datetime.now(UTC), "note": note.strip()}, "")
    except InputError:
        raise InputError("--by takes a person's name of up to 100 letters, and --note up to 4,000 of text.") from None


def _withdrawal(decision: Decision) -> str:
    return f"by {decision.by} on {decision.time.astimezone():%Y-%m-%d}. {decision.note}".strip()


def _copy(home: SiteHome, sha256: str) -> Path:
    return home.folder / "models" / f"{sha256}.rtfed"


@contextmanager
def _changing(home: SiteHome) -> Iterator[list[SignOff]]:
    with in_turn(private_folder(home.folder) / "sign-offs.lock", "another `rtfed client` command"):
        entries = list(sign_offs(home))
        yield entries
        write_stored(home.folder / _FILE, _SignOffs(entries=tuple(entries)))
