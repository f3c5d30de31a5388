"""The coordinator as a Flower ServerApp."""

from collections.abc import Callable, Mapping

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from rtfed.federation.protocol import Federation
from rtfed.schema.keys import Keys
from rtfed.schema.messages import Member, Terms
from rtfed_server.courier import Courier
from rtfed_server.federation import GridFederation


def server_app(
    conduct: Callable[[Federation], None], terms: Terms, keys: Keys, nodes: Mapping[int, Member], seed: int
) -> ServerApp:
    """An app that calls `conduct` with the federation of the sites at `nodes`."""
    app = ServerApp()

    @app.main()
    def main(grid: Grid, _: Context) -> None:
        conduct(GridFederation(terms, Courier(grid, keys, nodes), seed))

    return app
