"""What the server answers: enrolment and three Fleet calls in public, and the coordinator's commands on loopback."""

import asyncio
import contextlib
import secrets
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from rtfed.errors import Refusal, RtfedError
from rtfed.events import say
from rtfed.wire.invitation import ENROL_PATH, HELLO_PATH, VERSION_HEADER, Cause, TurnedAway, release_line
from rtfed.wire.messages import Enrolment, Hello, Packet, Received, open_packet
from rtfed_server.control import framed, unframed
from rtfed_server.dispatch import Dispatcher
from rtfed_server.home import ServerHome
from rtfed_server.limits import FIRST_REQUEST_SECONDS, Rate
from rtfed_server.link.superlink import FLEET_PATHS, PULL, PUSH, SuperLink, TurnAway, authenticate, pushed_wire
from rtfed_server.roster import Site

SMALL_BODY_BYTES = 16 << 10
_LONG_POLL_SECONDS = 15
_GLANCE_SECONDS = 0.5
_UPLOAD_SECONDS = 3600
_STATUS: dict[Cause, int] = {"path": 404, "invalid": 400, "inactive": 409, "size": 413, "version": 426, "rate": 429}


def as_app(respond: Callable[[Request], Awaitable[Response]]) -> ASGIApp:
    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await respond(Request(scope, receive))
        except (ClientDisconnect, TimeoutError):
            response = Response(status_code=408, headers={"connection": "close"})
        except (RtfedError, OSError) as error:
            say(f"Error: {error}")
            response = Response(status_code=503, headers={"connection": "close"})
        await response(scope, receive, send)

    return app


class Endpoints:
    def __init__(self, home: ServerHome) -> None:
        self.token = secrets.token_hex(32)
        self.closing = False
        self._home = home
        self._link = SuperLink()
        self._dispatcher = Dispatcher(home, self._link)
        self._version = release_line()
        self._by_address = Rate(per_second=5, burst=60)
        self._by_site = Rate(per_second=200, burst=1000)
        self._news: dict[str, asyncio.Event] = defaultdict(asyncio.Event)
        """For each site by its signing key, and for the coordinator under ""."""
        self._uploads: dict[str, asyncio.Timeout] = {}

    async def public(self, request: Request) -> Response:
        address, path = request.client.host if request.client else "", request.scope["path"]
        try:
            if request.method == "POST" and path in FLEET_PATHS:
                return Response(await self._fleet(request, address), media_type="application/protobuf")
            if not self._by_address.allows(address):
                raise TurnAway("rate")
            if request.method != "POST" or not path.startswith((ENROL_PATH, HELLO_PATH)):
                raise TurnAway("path")
            greet = self._enrol if path.startswith(ENROL_PATH) else self._welcome
            answer = await greet(request, path.rpartition("/")[2])
            return Response(answer.signed(self._home.keys), headers={"connection": "close"})
        except TurnAway as turn:
            body = TurnedAway(cause=turn.cause, version=self._version, time=time.time()).model_dump_json()
            return Response(body, _STATUS.get(turn.cause, 401), {"connection": "close"}, "application/json")

    async def _fleet(self, request: Request, address: str) -> bytes:
        try:
            site = authenticate(request.headers, self._home.roster)
        except TurnAway:
            if self._by_address.allows(address):
                raise
            raise TurnAway("rate") from None
        if not self._by_site.allows(site.member.signing):
            raise TurnAway("rate")
        path = request.scope["path"]
        body = await (self._upload(request, site) if path == PUSH else _small_body(request))
        if path == PULL:
            self._link.check_pull(site, body)
            await self._await_work(request, site)
        if path == PUSH:
            self._dispatcher.hear(site, pushed_wire(body))
            self._announce("")
        if self._home.roster.by_node_key(site.node_key) != site:
            raise TurnAway("revoked")
        return self._link.call(path, site, body)

    async def _upload(self, request: Request, site: Site) -> bytes:
        """No larger than a reply in one of the site's studies, and one at a time: a new one ends the one before."""
        key = site.member.signing
        if (earlier := self._uploads.get(key)) and not earlier.expired():
            earlier.reschedule(0)
        async with asyncio.timeout(_UPLOAD_SECONDS) as mine:
            self._uploads[key] = mine
            try:
                largest = max(self._link.largest_reply(site), self._dispatcher.largest_reply(site))
                return await _body(request, SMALL_BODY_BYTES + largest)
            finally:
                if self._uploads.get(key) is mine:
                    del self._uploads[key]

    async def _await_work(self, request: Request, site: Site) -> None:
        end = time.monotonic() + _LONG_POLL_SECONDS
        self._dispatcher.attend(site)
        while not (self._link.has_work(site) or self.closing or time.monotonic() > end):
            await self._glance(site.member.signing)
            if await request.is_disconnected():
                self._link.hung_up(site)
                raise ClientDisconnect
            if self._home.roster.by_node_key(site.node_key) != site:
                return
            self._dispatcher.attend(site)

    async def _glance(self, who: str) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_GLANCE_SECONDS):
                await self._news[who].wait()

    def _announce(self, who: str) -> None:
        if event := self._news.pop(who, None):
            event.set()

    async def _signed(self, request: Request, key: str, kind: type, otherwise: Cause) -> Packet[Any]:
        if request.headers.get(VERSION_HEADER) != self._version:
            raise TurnAway("version")
        try:
            packet = open_packet(await _small_body(request), key)
        except Refusal:
            raise TurnAway(otherwise) from None
        if not isinstance(packet.header, kind):
            raise TurnAway("invalid")
        return packet

    async def _enrol(self, request: Request, invitation: str) -> Packet[Any]:
        if not self._home.roster.knows_invitation(invitation):
            raise TurnAway("invitation")
        packet = await self._signed(request, invitation, Enrolment, "invitation")
        try:
            self._home.roster.enrol(invitation, packet.header)
        except Refusal:
            raise TurnAway("invitation") from None
        say(f"{packet.header.member.name} has enrolled.")
        return Packet(Received(request=packet.digest))

    async def _welcome(self, request: Request, key: str) -> Packet[Any]:
        site = self._home.roster.by_signing_key(key)
        if site is None:
            raise TurnAway("unknown")
        packet = await self._signed(request, key, Hello, "unknown")
        if site.revoked:
            raise TurnAway("revoked")
        say(f"{site.member.name} has connected.")
        return Packet(self._dispatcher.welcome(site, packet))

    async def local(self, request: Request) -> Response:
        if not secrets.compare_digest(request.headers.get("authorization", "").encode(), self.token.encode()):
            return Response(status_code=401, headers={"connection": "close"})
        head, wire = unframed(await request.body())
        if request.scope["path"] == "/collect":
            return Response(await self._collect(head["study"], head["ids"]))
        sites = {site.member.signing: site for site in self._home.roster.enrolled()}
        if request.scope["path"] == "/post":
            to = {message_id: sites[key] for message_id, key in head["to"].items() if key in sites}
            self._dispatcher.post(head["study"], wire, to, head["reply_bytes"])
            for key in head["to"].values():
                self._announce(key)
            return Response(framed(None))
        online = [key for key, site in sites.items() if self._link.is_online(site)]
        busy = {
            key: since for key, site in sites.items() if key not in online and (since := self._link.busy_since(site))
        }
        return Response(framed({"online": online, "busy_since": busy}))

    async def _collect(self, study: str, message_ids: list[str]) -> bytes:
        held = [message_id for message_id in message_ids if self._link.holds(message_id)]
        end = time.monotonic() + _GLANCE_SECONDS
        while not all(map(self._link.is_answered, held)) and time.monotonic() < end:
            await self._glance("")
        return framed([asked for asked in message_ids if asked not in held], self._link.collect(study, held))


async def _small_body(request: Request) -> bytes:
    async with asyncio.timeout(FIRST_REQUEST_SECONDS):
        return await _body(request, SMALL_BODY_BYTES)


async def _body(request: Request, limit: int) -> bytes:
    if int(request.headers.get("content-length", 0)) > limit:
        raise TurnAway("size")
    chunks, size = [], 0
    async for chunk in request.stream():
        if (size := size + len(chunk)) > limit:
            raise TurnAway("size")
        chunks.append(chunk)
    return b"".join(chunks)
