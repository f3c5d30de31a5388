"""What a page says of the follow-up that a model rests on."""

from rtfed.arrays import FloatArray
from rtfed.report.page import Block, Notice
from rtfed.scores.kaplan_meier import YEAR_DAYS
from rtfed.tasks.survival.methods.hazard import Hazard
from rtfed.tasks.survival.settings import Settings


def in_years(years: float) -> str:
    return "1 year" if round(years, 2) == 1 else f"{round(years, 2):g} years"


def limit_blocks(hazard: Hazard, weights: FloatArray, settings: Settings, subject: str) -> list[Block]:
    """Nothing, if follow-up has reached all the stated years. `subject` names the model."""
    if not (later := settings.years[len(hazard.years_seen(weights)) :]):
        return []
    why = "too few of its patients were followed for longer"
    if hazard.is_published:
        why = "its published baseline ends there"
    elif settings.noisy:
        why = "those of its patients who were followed to the next stated year are too few to stand out of the noise"
    return [
        Notice(
            f"{subject} predicts nothing past {in_years(hazard.followed_days(weights) / YEAR_DAYS)}: {why}. So there is"
            f" no figure at {' or '.join(map(in_years, later))}, and mean survival counts up to"
            f" {in_years(hazard.mean_until_days(weights) / YEAR_DAYS)}."
        )
    ]
