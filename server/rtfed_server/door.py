"""How `rtfed study` commands reach the running server: on loopback, with a token from the owner-only home.

A body is one line of JSON, and then bytes.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import httpx

from rtfed.homes import is_held
from rtfed.schema.stored import read_stored
from rtfed_server.home import LocalDoor, ServerHome


class ServerDown(Exception):
    pass


def framed(head: object, rest: bytes = b"") -> bytes:
    return json.dumps(head).encode() + b"\n" + rest


def unframed(body: bytes) -> tuple[Any, bytes]:
    head, _, rest = body.partition(b"\n")
    return json.loads(head), rest


class Door:
    def __init__(self, home: ServerHome) -> None:
        self._home = home
        self._http = httpx.Client(trust_env=False, timeout=120, verify=home.coordinator.tls())
        self.is_down = False

    def close(self) -> None:
        self._http.close()

    def post(self, study: str, wire: bytes, to: Mapping[str, str], reply_bytes: int) -> None:
        """`to` gives each message's ID and its site's signing key."""
        self._call("post", {"study": study, "to": to, "reply_bytes": reply_bytes}, wire)

    def collect(self, study: str, message_ids: Sequence[str]) -> tuple[list[str], bytes]:
        """The messages that the server does not hold, and the replies that come within a moment."""
        return self._call("collect", {"study": study, "ids": message_ids})

    def online(self) -> set[str] | None:
        """The signing keys of the connected sites; None if the server is not running."""
        try:
            return set(self._call("online", {})[0])
        except ServerDown:
            return None

    def _call(self, name: str, head: object, rest: bytes = b"") -> tuple[Any, bytes]:
        self.is_down = True
        if not is_held(self._home.lock_file):  # Its port may be anybody's by now.
            raise ServerDown
        try:
            door = read_stored(LocalDoor, self._home.door_file)
            url, headers = f"http://127.0.0.1:{door.port}/{name}", {"authorization": door.token}
            response = self._http.post(url, content=framed(head, rest), headers=headers).raise_for_status()
        except (FileNotFoundError, httpx.HTTPError):
            raise ServerDown from None
        self.is_down = False
        return unframed(response.content)
