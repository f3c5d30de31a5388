"""The site as a Flower ClientApp. It acts only on packets that its coordinator has signed, and signs its answers."""

from collections.abc import Callable
from typing import Any

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from rtfed.errors import Refusal
from rtfed.wire.envelope import unwrap, wrap
from rtfed.wire.keys import Keys
from rtfed.wire.messages import Declined, Packet, open_packet

Handler = Callable[[Packet[Any]], Packet[Any]]


def client_app(
    handle: Handler, keys: Keys, coordinator_key: str, refused: Callable[[Refusal], None] = lambda refusal: None
) -> ClientApp:
    app = ClientApp()

    @app.query()
    def answer(message: Message, _: Context) -> Message:
        digest = "0" * 64
        try:
            packet = open_packet(unwrap(message), coordinator_key)
            digest = packet.digest
            reply = handle(packet)
        except Refusal as refusal:
            refused(refusal)
            reply = Packet(Declined(request=digest, reason=str(refusal)))
        return Message(wrap(reply.signed(keys)), reply_to=message)

    return app
