"""`rtfed check`."""

from pathlib import Path
from typing import Annotated

import typer

from rtfed.events import say


def check(
    path: Annotated[Path, typer.Argument(help="One patient, a folder of patients, or a clinical table.")],
    study: Annotated[str | None, typer.Option(help="A study file, or a task's name for its default study.")] = None,
    settings: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The folder of cohort.toml and structures.toml, if not beside the data."),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the page and the starter settings go.")] = Path(
        "rtfed-check"
    ),
    json: Annotated[bool, typer.Option("--json", help="Print every patient as JSON.")] = False,
) -> None:
    """Show who is usable at a site, who is not and why. Nothing leaves this computer."""
    from rtfed.checking import page, showing, starters
    from rtfed.checking.findings import examine
    from rtfed.errors import InputError
    from rtfed.readers.cohort import may_hold_dicom, openkbp_folders
    from rtfed.schema.cohort_settings import MAPPING_FILE, SETTINGS_FILE, read_settings, settings_folder
    from rtfed.schema.columns import TableSchema
    from rtfed.studies.registry import load_study

    chosen = load_study(study) if study else None
    columns = chosen.table if chosen else TableSchema()
    page.claim_page(out)
    if settings is not None and path.exists() and not settings.exists():
        settings.mkdir(parents=True)
    cohort_settings = read_settings(path, settings)
    folders = openkbp_folders(path)
    without_plans = bool(folders) and not may_hold_dicom(path, folders)  # There are no plans to choose.
    wants_settings = bool(columns.columns) or not without_plans

    def offer(name: str, text: str) -> None:
        """The export is the user's: only a folder that they have named is written to."""
        file, beside = (settings or out) / name, settings_folder(path) / name
        if settings is None and beside.exists() and not starters.is_unedited(beside):
            return
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            if starters.write_starter(file, text):
                use = "" if settings else f" (to use it, copy it to {beside})"
                say(f"A starter for your settings: {file}{use}")
        except OSError as error:
            say(f"{file} could not be written ({error.strerror}). Name another folder with --settings.")

    try:
        findings = examine(path, chosen, cohort_settings)
    except InputError:
        if wants_settings and path.exists():  # The remedy is often a line in that file.
            offer(SETTINGS_FILE, starters.settings_text(columns))
        raise
    print(showing.as_json(findings) if json else "\n".join(showing.as_lines(findings)), flush=True)
    for note in findings.notes:
        say(note)
    if wants_settings:
        offer(SETTINGS_FILE, starters.settings_text(columns))
    if any(use.needs_a_person or not without_plans for use in findings.names):
        offer(MAPPING_FILE, starters.mapping_text(findings.names))
    say(f"The page: {page.write_page(findings, out)}")
