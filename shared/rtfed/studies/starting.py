"""Studies that start from a model file, or only evaluate one."""

from dataclasses import dataclass
from pathlib import Path

from rtfed.errors import InputError
from rtfed.files import file_sha256
from rtfed.schema.card import Origin
from rtfed.schema.study import Study
from rtfed.studies.model_file import ModelFile, load_model
from rtfed.studies.registry import budget_of, changed, settings_of


@dataclass(frozen=True)
class Start:
    file: ModelFile
    path: Path
    declared_public: bool

    @property
    def keeps_privacy(self) -> bool:
        """Whether a private study that starts here gives a private model."""
        return self.file.card.privacy.private or self.file.card.generated or self.declared_public

    @property
    def origin(self) -> Origin:
        card = self.file.card
        if card.generated:
            statement = "It had seen generated patients only."
        elif self.declared_public:
            statement = "The coordinator declares that it had seen only generated or public patients."
        else:
            statement = card.privacy.statement
        return Origin(sha256=file_sha256(self.path), sites=card.sites, statement=statement)


def with_start(study: Study, path: Path | None) -> tuple[Study, Start | None]:
    """Checks the file against the study. An evaluation takes over the model's own settings and columns."""
    if path is None:
        if study.start_from:
            raise InputError("The study has start_from. Give that model file with --model.")
        return study, None
    file, digest = load_model(path), file_sha256(path)
    if digest != study.start_from:
        raise InputError(f'The study does not name {path}. To use this model, it needs: start_from = "{digest}"')
    if file.card.task != study.task:
        raise InputError(f'{path} is a model of the task "{file.card.task}", and the study is of "{study.task}".')
    if study.evaluate_only:
        study = _with_settings_of(file, study, path)
    elif not file.task.starts_from_a_model:
        raise InputError(f'The task "{study.task}" always trains afresh. It can only evaluate a model (evaluate_only).')
    return study, Start(file, path, study.start_is_public)


def _with_settings_of(file: ModelFile, study: Study, path: Path) -> Study:
    not_inherited = {
        "noisy",
        "count_left_out",
        *file.task.demo_settings,
    }  # They belong to the scoring, and so to this study.
    inherited = {key: value for key, value in file.card.settings.items() if key not in {"table", *not_inherited}}
    table = study.table if study.table.columns else file.card.study.table
    chosen = table.model_copy(update={"course": study.table.course or table.course})  # It may validate on others.
    table = table.model_copy(update={"course": file.card.study.table.course})
    asked = settings_of(changed(study, settings=inherited | study.settings, table=table)).model_dump(mode="json")
    trained_with = file.settings.model_dump(mode="json", exclude={*not_inherited, "by_centre"})
    if differing := [key for key, value in trained_with.items() if asked[key] != value]:
        raise InputError(
            f"The study differs from {path} in {', '.join(differing)}. A model is evaluated under its own settings"
            " and columns, so delete these from the study."
        )
    own = {key: value for key, value in study.settings.items() if key == "by_centre"}
    study = changed(study, settings=study.settings | inherited | own, table=chosen)
    budget_of(study)
    return study
