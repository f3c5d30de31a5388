"""The console's menu, and all its screens."""

from rtfed.console.visit import Console, Screen

CONSOLE = Console(
    "rtfed site", "rtfed_client.console", {"": "Overview"}, [Screen("/", lambda visit: visit.page("overview"))]
)
