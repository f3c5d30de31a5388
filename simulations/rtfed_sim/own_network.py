"""A study of a researcher's own network, which predicts a yes/no column from numeric ones."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rtfed.arrays import FloatArray
from rtfed.errors import InputError
from rtfed.federation.protocol import Federation, Sites
from rtfed.federation.task import PredictionJob, Task
from rtfed.learners.counting import count_release, patient_count
from rtfed.learners.encoding import encode, inputs_of
from rtfed.nets.objective import Objective
from rtfed.privacy.release import Release
from rtfed.privacy.training import Schedule, Training
from rtfed.report.files import Cell, write_csv
from rtfed.report.page import Block, Table
from rtfed.schema.columns import TableSchema
from rtfed.schema.documents import Document, validated
from rtfed.schema.patient import Patient, Record
from rtfed.schema.scores import Metric, Scores
from rtfed.schema.study import Study
from rtfed.scores import binary
from rtfed.studies.registry import register_task, unused_task_name

_COUNT = count_release(share=2)


def network_study(
    network: Callable[[], nn.Module],
    *,
    inputs: Mapping[str, tuple[float, float]],
    outcome: str,
    name: str = "own-network",
    **schedule: Any,
) -> Study:
    """`network` builds a module from the inputs, each scaled to -1 to 1 by its public range, to one logit.

    Other keywords are those of `Schedule`. The study runs in this process only, since its task is not installed.
    If `name` is taken by an earlier such study, a number is added to it.
    """
    name = unused_task_name(name)
    columns: dict[str, object] = {column: {"type": "number", "range": bounds} for column, bounds in inputs.items()}
    columns[outcome] = {"type": "yes-no", "outcome": True}
    content = {"task": name, "table": {"columns": columns}, "settings": {"schedule": schedule}}
    study = validated(Study, content, "network_study")
    register_task(NetworkTask(name, network, outcome))
    return study


class Settings(Document):
    table: TableSchema = TableSchema()
    schedule: Schedule = Schedule(rounds=40, adam_rate=0.03, averaged=0.5)


@dataclass(frozen=True, eq=False)
class Row:
    inputs: FloatArray
    label: FloatArray


@dataclass(frozen=True, eq=False)
class Model:
    weights: FloatArray


def _loss(network: nn.Module, inputs: Tensor, label: Tensor) -> Tensor:
    return nn.functional.binary_cross_entropy_with_logits(network(inputs[None]).reshape(()), label)


class NetworkTask(Task[Settings, Row, Model]):
    study_file = Path(__file__)
    features_type = Row
    model_type = Model

    def __init__(self, name: str, network: Callable[[], nn.Module], outcome: str) -> None:
        self.name = name
        self._outcome = outcome
        self._objective: Objective[Row] = Objective(
            network=network, example=lambda row, *_: (row.inputs, row.label), loss=_loss
        )

    def module(self, model: Model) -> nn.Module:
        """A network of its own with the model's weights."""
        return deepcopy(self._objective.loaded(model.weights))

    def defaults(self, *, private: bool) -> Settings:
        return Settings()

    def metric(self, settings: Settings) -> Metric:
        return binary.AUC

    def reads(self, settings: Settings) -> list[str]:
        return [f"The clinical columns: {', '.join(settings.table.columns)}"]

    def features(self, patient: Patient, settings: Settings, /, *, labelled: bool) -> Row:
        inputs = inputs_of(settings.table.without_outcomes().columns)
        return Row(encode(inputs, patient.clinical), np.array(float(patient.clinical.get(self._outcome) == 1)))

    def releases(self, settings: Settings) -> list[Release[Row]]:
        return [_COUNT, self._training(settings), self._scoring()]

    def fit(self, federation: Federation, settings: Settings) -> Model:
        return self.adapt(Model(self._objective.initial(federation.rng)), federation, settings)

    def adapt(self, model: Model, local: Federation, settings: Settings) -> Model:
        return Model(local.train(self._training(settings), model.weights, patient_count(local, _COUNT)))

    def score(self, model: Model, held_out: Sites, settings: Settings) -> Scores:
        return binary.scores(held_out.sum(self._scoring(), model.weights))

    def predict(self, job: PredictionJob[Settings, Row, Model]) -> list[Block]:
        rows: list[list[Cell]] = [[patient.id, self._risk(row, job.model.weights)] for patient, row in job.patients]
        write_csv(job.out / "predictions.csv", ["patient_id", "prediction"], rows)
        return [Table("risks", ["Patient", "Risk"], rows)]

    def demo(self, settings: Settings, seed: int) -> list[Record]:
        raise InputError("A study of your own network has no generated patients. Give it data.")

    def _training(self, settings: Settings) -> Training[Row]:
        summary = "How the network's weights should move to predict the outcome better."
        return Training(
            name="network", summary=summary, objective=self._objective, schedule=settings.schedule, clip=1.0, share=98
        )

    def _scoring(self) -> Release[Row]:
        def scored(row: Row, weights: FloatArray) -> tuple[float, float]:
            return self._risk(row, weights), float(row.label)

        # The fine histogram: this task runs only in simulations, whose scores are exact.
        return binary.release("scores", scored, parameters=self._objective.size, noisy=False)

    def _risk(self, row: Row, weights: FloatArray) -> float:
        inputs = torch.tensor(row.inputs[None], dtype=torch.float32, device=self._objective.device)
        with torch.no_grad():
            return float(self._objective.loaded(weights)(inputs).sigmoid())
