"""The console's menu, and all its screens."""

from rtfed.console.visit import Console
from rtfed_client.console import advice, cohort, cohorts, connection, mapping, models, records, studies

_MENU = {
    "": "Overview",
    "cohorts": "Cohorts",
    "studies": "Studies",
    "models": "Models",
    "advice": "Advice",
    "exclusions": "Exclusions",
    "budget": "Budget",
    "log": "Log",
    "peers": "Peers",
    "connection": "Connection",
}
_PARTS = (connection, cohorts, cohort, mapping, studies, models, advice, records)

CONSOLE = Console(
    "rtfed site",
    "rtfed_client.console",
    _MENU,
    [one for part in _PARTS for one in part.SCREENS],
    sealed=("id", "patient", "find", "file"),
)
