"""The coordinator as a Flower ServerApp."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from rtfed.wire.keys import Keys
from rtfed.wire.messages import Member
from rtfed_server.broadcast import Broadcaster, Watch

T = TypeVar("T")


def run_server_app(
    conduct: Callable[[Broadcaster], T],
    serve: Callable[[ServerApp], None],
    keys: Keys,
    nodes: Mapping[int, Member],
    watch: Watch | None = None,
) -> T:
    """Has a grid `serve` an app that calls `conduct` with a broadcaster to the sites at `nodes`."""
    app = ServerApp()
    outcome: list[T] = []

    @app.main()
    def main(grid: Grid, _: Context) -> None:
        outcome.append(conduct(Broadcaster(grid, keys, nodes, watch)))

    serve(app)
    return outcome[0]
