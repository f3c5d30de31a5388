"""How a study was run: what a paper's methods need, besides the task's own settings."""

from collections.abc import Sequence
from dataclasses import dataclass

from rtfed.privacy.budget import PrivacyBudget
from rtfed.schema.card import Origin
from rtfed.schema.study import Study


@dataclass(frozen=True, kw_only=True)
class Conduct:
    study: Study
    sites: Sequence[str]
    budget: PrivacyBudget
    start: Origin | None = None
    """The model that was evaluated, or that training started from."""
    simulation: str = ""
    """If it ran on one machine, what the page says of that, and of any simulated data."""
    comparison: str = ""
    """If it compared the arms, how the patients were dealt to the sites and scored."""
