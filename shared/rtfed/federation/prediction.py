"""Applies a model file to patients, and writes the page."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from rtfed.console import progress, say
from rtfed.errors import InputError
from rtfed.federation.extraction import LeftOut
from rtfed.federation.model_file import ModelFile
from rtfed.federation.task import PredictionJob
from rtfed.report.folder import claim
from rtfed.report.page import Block, Heading, Notice, Page, Table, Text
from rtfed.schema.card import Card
from rtfed.schema.patient import Patient, Record, Unusable


def predict_all(file: ModelFile, records: Sequence[Record], out: Path) -> Path:
    """Returns the page's path. An unusable patient is left out with the reason; if all are, that is the error."""
    task, settings = file.task, file.settings
    left_out: list[LeftOut] = []

    def usable() -> Iterator[tuple[Patient, Any]]:
        for record in progress(records, "Predicting", len(records)) if len(records) > 1 else records:
            try:
                patient = record.load()
                yield patient, task.features(patient, settings, labelled=False)
            except Unusable as error:
                left_out.append(LeftOut(record.id, str(error)))

    patients = usable()
    first = next(patients, None)
    if first is None:
        raise InputError(none_usable(left_out))
    claim(out)
    blocks: list[Block] = [*task.predict(PredictionJob(file.model, settings, chain([first], patients), out))]
    for one in left_out:
        say(f"Left out {one.id}: {one.reason}")
    if left_out:
        rows = [[one.id, one.reason] for one in left_out]
        blocks += [Heading("Patients left out"), Table("left-out", ["Patient", "Why"], rows)]
    title = f"Prediction: {file.card.study.title or task.name}" + (" (simulated data)" * file.card.simulated)
    return Page(title, [*_warnings(file.card), *blocks, *_provenance(file.card)]).write(out)


def none_usable(left_out: Sequence[LeftOut]) -> str:
    start = f"None of the {len(left_out)} patients can be used. The first, " if len(left_out) > 1 else ""
    return f"{start}{left_out[0].id}: {left_out[0].reason}"


def _warnings(card: Card) -> list[Block]:
    simulated = "This model was trained on simulated data, so it says nothing about real patients. " * card.simulated
    return [Notice(f"{simulated}This page describes single patients and is not private.")]


def _provenance(card: Card) -> list[Block]:
    return [
        Heading("The model"),
        Text(f'Task {card.task}, arm "{card.arm}", trained at: {", ".join(card.sites)}. {card.privacy.statement}'),
    ]
