"""The patients of a simulation, as sites for each fold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rtfed.console import say
from rtfed.errors import InputError
from rtfed.federation.extraction import Case, LeftOut, extract
from rtfed.federation.prediction import none_usable
from rtfed.federation.studies import load_task, settings_of
from rtfed.readers.cohort import find_patients
from rtfed.schema.cohort_settings import read_settings
from rtfed.schema.patient import Record
from rtfed.schema.study import Study
from rtfed_sim.options import Options
from rtfed_sim.splitting import Site, dealt_sites, folds_of, hold_out
from rtfed_sim.styles import styled

_MOST_NAMED = 10


@dataclass(frozen=True)
class Population:
    folds: list[list[Site]]
    left_out: list[LeftOut]


def gather(study: Study, options: Options) -> Population:
    task, settings = load_task(study.task), settings_of(study)

    def found(path: Path) -> list[Record]:
        return find_patients(path, columns=study.table, settings=read_settings(path, options.settings_folder))

    records = found(options.data) if options.data else task.demo(settings, options.seed)
    test_records = found(options.test_data) if options.test_data else []
    if options.sites > len(records):
        raise InputError(f"{options.sites} sites need at least {options.sites} patients, and there are {len(records)}.")
    if both := {record.id for record in records} & {record.id for record in test_records}:
        raise InputError(f"{min(both)} is in both --data and --test-data. A model is not scored on its own patients.")
    left_out: list[LeftOut] = []

    def usable(some: Sequence[Record]) -> list[Case]:
        extraction = extract(task, settings, some)
        if some and not extraction.cases:
            raise InputError(none_usable(extraction.left_out))
        left_out.extend(extraction.left_out)
        return extraction.cases

    cases, test_cases = usable(records), usable(test_records)
    _refuse_copies([*cases, *test_cases])
    for one in left_out[:_MOST_NAMED]:
        say(f"Left out {one.id}: {one.reason}")
    if len(left_out) > _MOST_NAMED:
        say(f"Left out {len(left_out) - _MOST_NAMED} more; the report lists them.")

    rng = np.random.default_rng(options.seed)
    if test_cases:
        parts = [(cases, test_cases)]
    elif options.folds:
        if options.folds > len(cases):
            raise InputError(f"{options.folds} folds need at least as many patients, and there are {len(cases)}.")
        parts = folds_of(cases, options.folds, rng)
    else:
        parts = [hold_out(cases, study.held_out, rng)]
    folds = [dealt_sites(training, held_out, options.sites, options.split, rng) for training, held_out in parts]
    if options.styles:
        by_id = {record.id: record for record in (*records, *test_records)}

        def restyled(site: Site, style: int) -> Site:
            new = usable([styled(by_id[case.id], style) for case in (*site.training, *site.scored)])
            training, held_out, scored = (
                [case for case in new if case.id in ids]
                for ids in ({case.id for case in old} for old in (site.training, site.held_out, site.scored))
            )
            return replace(site, training=training, held_out=held_out, scored=scored)

        folds = [[restyled(site, style) for style, site in enumerate(sites)] for sites in folds]
    return Population(folds, left_out)


def _refuse_copies(cases: Sequence[Case]) -> None:
    owners: dict[str, str] = {}
    for case in cases:
        for mark in case.traits.marks:
            if owners.setdefault(mark, case.id) != case.id:
                raise InputError(
                    f"{owners[mark]} and {case.id} have the same dose or DICOM objects. Remove one of them."
                )
