"""`rtfed predict`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from rtfed.errors import InputError
from rtfed.homes import HomeOption, home_folder

_TARGET = re.compile(r"(?P<name>.*\S)\s*=\s*(?P<number>[0-9]{1,6}([.,][0-9]{1,2})?)\s*(c?gy)?", re.IGNORECASE)


def predict(
    model: Annotated[Path, typer.Argument(help="A model file, such as model.rtfed.")],
    path: Annotated[Path, typer.Argument(help="One patient, a folder of patients, or a table.")],
    out: Annotated[Path, typer.Option(help="The folder to write into.")],
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=GY", help='A target and its prescription, such as "PTV high=70". May be repeated.'),
    ] = None,
    cohort: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="One of this site's cohorts, for its structure names and similar cases."),
    ] = None,
    settings: Annotated[Path | None, typer.Option(help="The folder of cohort.toml and structures.toml.")] = None,
    home: HomeOption = None,
) -> None:
    """Apply a model to new patients, on this machine."""
    from rtfed.readers.cohort import find_patients
    from rtfed.schema.cohort_settings import read_settings
    from rtfed.studies.model_file import load_model
    from rtfed.studies.predict import predict_all
    from rtfed_client.cohorts import added_cohort
    from rtfed_client.erasure import without_excluded

    targets_gy = _prescriptions_gy(target or ())
    file = load_model(model)
    table, own = file.card.study.table, read_settings(path, settings)
    lent = None if cohort is None else added_cohort(home_folder(home), cohort)
    names = lent.settings().structures.under(own.structures) if lent else own.structures
    own = replace(own, structures=names.with_targets(targets_gy), dose_optional=True)
    records = find_patients(path, columns=table.without_outcomes(), settings=own)
    similar = (lambda: without_excluded(home_folder(home), lent.records(table))) if lent else None
    print(predict_all(file, records, out, targets_gy=targets_gy, cohort=similar))


def _prescriptions_gy(texts: Sequence[str]) -> dict[str, float]:
    from rtfed.anatomy.names import MAX_PRESCRIPTION_GY
    from rtfed.schema.cohort_settings import name_key

    found: dict[str, float] = {}
    for text in texts:
        match = _TARGET.fullmatch(text.strip())
        per_gy = 100 if text.strip().lower().endswith("cgy") else 1
        if not match or not 1 <= (gy := float(match["number"].replace(",", ".")) / per_gy) <= MAX_PRESCRIPTION_GY:
            raise InputError(
                f'--target is "{text}"; expected a structure\'s name and 1 to {MAX_PRESCRIPTION_GY:g} Gy, '
                'such as "PTV high=70".'
            )
        if name_key(match["name"]) in map(name_key, found):
            raise InputError(f'--target names "{match["name"]}" twice.')
        found[match["name"]] = gy
    return found
