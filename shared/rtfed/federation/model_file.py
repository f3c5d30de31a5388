"""Model files: safetensors with a JSON card. Opening one runs no code."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rtfed.errors import InputError
from rtfed.federation.studies import load_task
from rtfed.federation.task import AnyTask
from rtfed.files import write_whole
from rtfed.schema import tensors
from rtfed.schema.card import MODEL_FORMAT, Card
from rtfed.schema.documents import validated

MAX_MODEL_BYTES = 1 << 30


@dataclass(frozen=True)
class ModelFile:
    card: Card
    model: Any

    @property
    def task(self) -> AnyTask:
        return load_task(self.card.task)

    @property
    def settings(self) -> Any:
        return validated(type(self.task.defaults(private=False)), self.card.settings, "The model's settings")

    def to_bytes(self) -> bytes:
        card = self.card.model_copy(update={"weights_sha256": _weights_sha256(self.model)})
        return tensors.to_bytes(self.model, card.model_dump_json())

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, self.to_bytes())


def load_model(path: Path) -> ModelFile:
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_MODEL_BYTES >> 30} GB for a model file.")
    return model_from_bytes(path.read_bytes(), str(path))


def model_from_bytes(content: bytes, where: str) -> ModelFile:
    try:
        note = json.loads(tensors.read_note(content))
        if note["format"] > MODEL_FORMAT:
            raise InputError(f"{where} was written by a later rtfed (model format {note['format']}). Upgrade rtfed.")
        card = validated(Card, note, where)
        model = tensors.from_bytes(load_task(card.task).model_type, content)
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{where} is not an rtfed model file, or it is damaged.") from None
    if _weights_sha256(model) != card.weights_sha256:
        raise InputError(f"{where} is damaged: its weights do not match its card. Copy it again.")
    return ModelFile(card, model)


def _weights_sha256(model: Any) -> str:
    digest = hashlib.sha256()
    for _, array in sorted(vars(model).items()):
        digest.update(array.tobytes())
    return digest.hexdigest()
