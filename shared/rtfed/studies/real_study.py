"""What a simulation may ask for, and a study of real patients may not."""

from rtfed.errors import InputError
from rtfed.schema.documents import as_toml
from rtfed.schema.study import Study
from rtfed.studies.registry import load_task


def refuse_demo_settings(study: Study) -> None:
    """They need what only a simulator knows, so real patients would pay for sums that hold nothing but noise."""
    for key, value in load_task(study.task).demo_settings.items():
        if key in study.settings and study.settings[key] == value:
            raise InputError(
                f"[settings]: {key} = {as_toml(value)} is only for simulations on generated patients."
                " A real study must leave it out, or give it another value."
            )
