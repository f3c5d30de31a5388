"""How `rtfed study` commands reach the running server: on loopback, with a token from the owner-only home.

A body is one line of JSON, and then bytes.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import httpx

from rtfed.locks import is_held
from rtfed.schema.stored import read_stored
from rtfed_server.home import ControlAddress, ServerHome

_PATIENCE_SECONDS = 5.0
_SLOWEST_BYTES_PER_SECOND = 2e6


class ServerDown(Exception):
    """It is not running, or does not answer, as when it is suspended."""


@dataclass(frozen=True)
class Presence:
    """Of the sites, by their signing keys."""

    online: set[str]
    busy_since: dict[str, float]
    """Those that have been silent for a while with a message in hand, and when they took it."""


def framed(head: object, rest: bytes = b"") -> bytes:
    return json.dumps(head).encode() + b"\n" + rest


def unframed(body: bytes) -> tuple[Any, bytes]:
    head, _, rest = body.partition(b"\n")
    return json.loads(head), rest


class ControlClient:
    def __init__(self, home: ServerHome, largest_bytes: int = 0) -> None:
        """The larger the packets that are to pass, the longer the server may take."""
        self._home = home
        timeout = _PATIENCE_SECONDS + largest_bytes / _SLOWEST_BYTES_PER_SECOND
        self._http = httpx.Client(trust_env=False, timeout=timeout, verify=home.coordinator.tls())
        self.is_down = False

    def close(self) -> None:
        self._http.close()

    def post(self, study: str, wire: bytes, to: Mapping[str, str], reply_bytes: int) -> None:
        """`to` gives each message's ID and its site's signing key."""
        self._call("post", {"study": study, "to": to, "reply_bytes": reply_bytes}, wire)

    def collect(self, study: str, message_ids: Sequence[str]) -> tuple[list[str], bytes]:
        """The messages that the server does not hold, and the replies that come within a moment."""
        return self._call("collect", {"study": study, "ids": message_ids})

    def presence(self) -> Presence | None:
        """None if the server does not answer."""
        try:
            told, _ = self._call("online", {})
        except ServerDown:
            return None
        return Presence(set(told["online"]), told["busy_since"])

    def _call(self, name: str, head: object, rest: bytes = b"") -> tuple[Any, bytes]:
        self.is_down = True
        if not is_held(self._home.lock_file):  # Its port may be anybody's by now.
            raise ServerDown
        try:
            address = read_stored(ControlAddress, self._home.control_file)
            url, headers = f"http://127.0.0.1:{address.port}/{name}", {"authorization": address.token}
            response = self._http.post(url, content=framed(head, rest), headers=headers).raise_for_status()
        except (FileNotFoundError, httpx.HTTPError):
            raise ServerDown from None
        self.is_down = False
        return unframed(response.content)
