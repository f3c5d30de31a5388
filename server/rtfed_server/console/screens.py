"""The console's menu, and all its screens."""

from rtfed.console.visit import Console, Screen

CONSOLE = Console(
    "rtfed coordinator", "rtfed_server.console", {"": "Overview"}, [Screen("/", lambda visit: visit.page("overview"))]
)
