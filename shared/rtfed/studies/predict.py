"""Applies a model file to patients, and writes the page."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from rtfed.errors import InputError
from rtfed.events import say
from rtfed.exporters.request import FILES, AdviceRequest, Format, TradeOff
from rtfed.federation.task import PredictionJob
from rtfed.planning.protocol import Protocol
from rtfed.readers.cohort import find_patients
from rtfed.report.folder import patient_folders
from rtfed.report.page import Block
from rtfed.schema.body_region import SHIPPED, load_region
from rtfed.schema.card import Evidence
from rtfed.schema.cohort_settings import CohortSettings, read_settings
from rtfed.schema.patient import Patient, Record
from rtfed.schema.prediction import Prediction
from rtfed.studies.about_model import AboutModel
from rtfed.studies.extraction import extract
from rtfed.studies.model_file import ModelFile
from rtfed.studies.new_patients import TABLES, NewPatients, none_usable
from rtfed.studies.patient_folders import claim_folders


def find_new_patients(
    file: ModelFile, path: Path, settings: CohortSettings | None = None, targets_gy: Mapping[str, float] | None = None
) -> list[Record]:
    """In one patient's folder, a folder of them or a table. They need no dose and no outcome.

    `settings` are by default those beside `path`, and `targets_gy` beat their prescriptions.
    """
    given = settings or read_settings(path)
    reading = replace(given, structures=given.structures.with_targets(targets_gy or {}), dose_optional=True)
    return find_patients(path, columns=file.card.study.table.without_outcomes(), settings=reading)


def predict_all(
    file: ModelFile,
    records: Sequence[Record],
    out: Path,
    *,
    targets_gy: Mapping[str, float] | None = None,
    cohort: Callable[[], Sequence[Record]] | None = None,
    here: Evidence | None = None,
    formats: Sequence[Format] = (),
    protocol: Protocol | None = None,
    trade_off: TradeOff | None = None,
    sign_off: str | None = None,
    about: Sequence[Block] = (),
) -> Path:
    """Returns the page's path. An unusable patient is left out with the reason; if all are, that is the error.

    Args:
        file: The model.
        records: As `find_new_patients` gives them.
        out: Each patient's folder in it holds their whole page.
        targets_gy: Prescriptions by structure, which beat those of the files.
        cohort: Finds the site's own patients. It is called only for a task that asks for them.
        here: How the model scored at this site.
        formats: The planning systems to export the objectives to.
        protocol: In place of the study's.
        trade_off: The choice, on a lone patient's page, that the objectives follow.
        sign_off: A sentence on who signed the model off for this site, and when. None says that nobody has.
        about: What each page says before its body.
    """
    task, model = file.task, AboutModel(file, here, sign_off)
    require_fit_for(file, formats, protocol)
    if trade_off and "trade-offs.csv" not in task.patient_files:
        raise InputError(f"--trade-off is for models that offer trade-offs, such as kbp. This is {file.card.task}.")
    if trade_off and len(records) > 1:
        raise InputError(f"--trade-off is for one patient, since each has their own. There are {len(records)}.")
    new = NewPatients(file, records, targets_gy)
    patients = _naming_stale_exports(new, out)
    first = next(patients)  # If there is none, no folder is made.
    exports = [FILES[name] for name in formats]
    claim_folders(out, records, [*task.prediction_files, *TABLES], [*task.patient_files, *exports])
    if formats and model.why_no_advice:
        say(f"Nothing is exported. {model.why_no_advice}")
    job = PredictionJob(
        file.model,
        file.settings,
        chain([first], patients),
        out,
        _Lent(file, cohort) if cohort else (),
        lambda subject, blocks: model.page(subject, [*about, *blocks]),
        not model.why_no_advice,
        AdviceRequest(tuple(formats), protocol or getattr(file.settings, "protocol", None), model.source, trade_off),
    )
    return job.frame("Prediction", [*task.predict(job), *new.blocks()]).write(out)


def predictions_for(file: ModelFile, records: Sequence[Record]) -> dict[str, Prediction]:
    """By patient ID, and with nothing written. An unusable patient is left out and named, as by `predict_all`."""
    if file.task.predicts_a_dose and (why := AboutModel(file).why_no_advice):
        raise InputError(why)
    task, settings, patients = file.task, file.settings, NewPatients(file, records)
    return {patient.id: task.prediction(file.model, patient, features, settings) for patient, features in patients}


def require_fit_for(file: ModelFile, formats: Sequence[Format], protocol: Protocol | None) -> None:
    """Raises `InputError` if the model gives no objectives to export or to limit, or is of another body site."""
    if (formats or (protocol and not file.task.makes_plans)) and not file.task.gives_objectives:
        option = "--export" if formats else "--protocol"
        raise InputError(
            f"{option} is for models that give objectives, such as kbp and dose. This is {file.card.task}."
        )
    region = getattr(file.settings, "region", None)
    if protocol and region and protocol.region in SHIPPED and load_region(protocol.region).site != region.site:
        raise InputError(f'The protocol is for the region "{protocol.region}", and the model for "{region.name}".')


def _naming_stale_exports(new: NewPatients, out: Path) -> Iterator[tuple[Patient, Any]]:
    """A refusal deletes nothing, since its cause may be a slip of the hand."""
    try:
        yield from new
    finally:
        for folder in patient_folders(out, (case.id for case in new.left_out)):
            if stale := [name for name in FILES.values() if (folder / name).exists()]:
                say(f"{folder} still holds {' and '.join(stale)} of an earlier run, which may no longer fit.")


class _Lent(Sequence[tuple[str, Any]]):
    """A cohort's features by ID. It is read at the first look, which most tasks never take."""

    def __init__(self, file: ModelFile, find: Callable[[], Sequence[Record]]) -> None:
        self._file, self._find = file, find

    @cached_property
    def _cases(self) -> list[tuple[str, Any]]:
        extraction = extract(self._file.task, self._file.settings, self._find())
        if not extraction.cases:
            say(f"The cohort gives no similar cases. {none_usable(extraction.left_out)}")
        return [(case.id, case.features) for case in extraction.cases]

    def __len__(self) -> int:
        return len(self._cases)

    def __getitem__(self, index: Any) -> Any:
        return self._cases[index]
