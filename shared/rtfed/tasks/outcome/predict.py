"""The risk of new patients, with its reasons."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from rtfed.federation.task import PredictionJob
from rtfed.learners import neighbours
from rtfed.learners.explain import Explanation
from rtfed.report.page import Block
from rtfed.schema.patient import Patient
from rtfed.schema.prediction import Risk
from rtfed.tabular.explaining import Explainer, PredictionPage
from rtfed.tabular.models import Model
from rtfed.tabular.preparing import Preparation
from rtfed.tabular.ranges import Extrapolation
from rtfed.tabular.rows import Row
from rtfed.tasks.outcome.model import classifiers
from rtfed.tasks.outcome.settings import Settings

_NEIGHBOURS = 10


@dataclass(frozen=True, eq=False, kw_only=True)
class ExplainedRisk(Risk):
    explanations: Mapping[str, Explanation]
    """By each model's name."""
    outside_training: tuple[str, ...] = ()
    """The patient's values that the model has not seen, in words."""


def prediction(model: Model, patient: Patient, row: Row, settings: Settings) -> ExplainedRisk:
    risk = _risk(Explainer(classifiers(settings), model, settings)(row))
    return replace(risk, outside_training=Extrapolation(settings, model)(row))


def predict(job: PredictionJob[Settings, Row, Model]) -> list[Block]:
    main, *others = methods = classifiers(job.settings)
    explain = Explainer(methods, job.model, job.settings)
    prepare = Preparation(job.settings, job.model.preparation)
    known = {name: example for name, row in job.reference if (example := main.example(prepare(row)))}
    headers = [f"prediction_{other.endpoint.name}" for other in others]
    if len(known) > _NEIGHBOURS:
        headers.append("share_among_similar_patients")
    page = PredictionPage(job.settings, job.model, headers, f"probability of {main.endpoint.event}", decimals=3)
    plots: list[Block] = []
    for patient, row in job.patients:
        risk = _risk(explain(row))
        cells = [risk.probability, *(risk.by_model[other.endpoint.name] for other in others)]
        if len(known) > _NEIGHBOURS:
            rest = [example for name, example in known.items() if name != patient.id]
            rows, labels = map(np.array, zip(*rest, strict=True))
            cells.append(float(neighbours.vote(rows, labels, row.x[main.endpoint.places], _NEIGHBOURS)[0]))
        plots += page.add(patient.id, row, cells, risk.explanations)
    return [*page.write(job.out), *plots]


def _risk(explanations: Mapping[str, Explanation]) -> ExplainedRisk:
    by_model = {name: explanation.prediction for name, explanation in explanations.items()}
    main, *others = by_model.values()
    return ExplainedRisk(probability=main, by_model=by_model if others else {}, explanations=explanations)
