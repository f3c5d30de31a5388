"""A study file to begin with."""

import re
from pathlib import Path

from rtfed.errors import InputError
from rtfed.federation.model_file import load_model
from rtfed.federation.starting import can_start, file_sha256
from rtfed.federation.studies import load_study, load_task, settings_of
from rtfed.readers.tables.draft import draft_toml
from rtfed.readers.tables.layout import read_table


def draft_study(task: str, table: Path | None, model: Path | None, evaluate_only: bool) -> str:
    top, *sections = re.split(r"(?m)^(?=\[)", load_task(task).study_file.read_text(encoding="utf-8"))
    if evaluate_only and (model is None or table):
        raise InputError("--evaluate-only needs --model, and takes its columns from there.")
    if model:
        if (own := load_model(model).card.task) != task:
            raise InputError(f'{model} is a model of the task "{own}".')
        if not (evaluate_only or can_start(task)):
            raise InputError(f'The task "{task}" always trains afresh. It can only evaluate a model: --evaluate-only')
        top = f'{top.rstrip()}\n\nstart_from = "{file_sha256(model)}"  # give the file with --model\n\n'
    if evaluate_only:
        return f"{top.rstrip()}\nevaluate_only = true  # on every patient, with the model's own settings and columns\n"
    if table:
        if not hasattr(settings_of(load_study(task)), "table"):
            raise InputError(f'The task "{task}" reads no clinical table, so --from does not apply.')
        sections = [section for section in sections if not re.match(r"\[+table\b", section)]
        sections.append("\n" + draft_toml(read_table(table)))
    return top + "".join(sections)
