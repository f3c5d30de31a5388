"""`rtfed predict`."""

from pathlib import Path
from typing import Annotated

import typer


def predict(
    model: Annotated[Path, typer.Argument(help="A model file, such as model.rtfed.")],
    path: Annotated[Path, typer.Argument(help="One patient, a folder of patients, or a table.")],
    out: Annotated[Path, typer.Option(help="The folder to write into.")],
    settings: Annotated[Path | None, typer.Option(help="The folder of cohort.toml and structures.toml.")] = None,
) -> None:
    """Apply a model to new patients, on this machine."""
    from rtfed.federation.model_file import load_model
    from rtfed.federation.prediction import predict_all
    from rtfed.readers.cohort import find_patients
    from rtfed.schema.cohort_settings import read_settings

    file = load_model(model)
    columns = file.card.study.table.without_outcomes()
    print(predict_all(file, find_patients(path, columns=columns, settings=read_settings(path, settings)), out))
