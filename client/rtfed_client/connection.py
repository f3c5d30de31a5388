"""The site's one connection: outbound HTTPS to its coordinator. Each way in which it fails has a name."""

import contextlib
import os
import secrets
import socket
import ssl
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import httpx
from pydantic import ValidationError

from rtfed.errors import InputError, Refusal, RtfedError
from rtfed.schema.documents import Document
from rtfed.wire.invitation import (
    ENROL_PATH,
    HELLO_PATH,
    VERSION_HEADER,
    Coordinator,
    TurnedAway,
    certificates_in,
    release_line,
)
from rtfed.wire.keys import Keys
from rtfed.wire.messages import (
    MAX_HEADER_BYTES,
    MAX_PACKET_BYTES,
    Enrolment,
    Hello,
    Packet,
    Received,
    Welcome,
    open_packet,
)
from rtfed_client.home import Membership, Route

H = TypeVar("H", bound=Document)

_TIMEOUT = httpx.Timeout(120, connect=10)
_NOT_YET_VALID, _EXPIRED, _WRONG_NAME = (9,), (10,), (62, 64)
"""OpenSSL's reasons for refusing a certificate."""
_TURNED_AWAY = {
    "unknown": ("key", "The coordinator does not know this site's key. Ask for a new invitation."),
    "revoked": ("revoked", "The coordinator has revoked this site's key. Ask for a new invitation."),
    "invitation": ("invitation", "The invitation is used, expired or withdrawn. Ask for a new one."),
    "inactive": ("restart", "The coordinator's server has restarted."),
    "rate": ("rate", "The coordinator has had too many requests from this address. Wait a minute."),
    "size": ("size", "The coordinator does not await an answer of this size."),
}


class Unreachable(RtfedError):
    def __init__(self, cause: str, text: str) -> None:
        super().__init__(f"No connection ({cause}). {text}")
        self.cause = cause


def changed_route(route: Route, proxy: str | None, ca_bundle: Path | None) -> Route:
    """`proxy` is a URL, "none" or "system". What is None stays as it is."""
    if proxy is not None:
        named = {"system": None, "none": ""}
        chosen = named[proxy] if proxy in named else checked_proxy(proxy)
        route = route.model_copy(update={"proxy": chosen})
    if ca_bundle is not None:
        route = route.model_copy(update={"authorities": certificates_in(ca_bundle.read_bytes(), ca_bundle)})
    return route


def checked_proxy(text: str) -> str:
    try:
        url = httpx.URL(text if "://" in text else f"http://{text}")
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise InputError("The proxy's address is not of the form http://HOST:PORT or http://USER:PASSWORD@HOST:PORT.")
    return str(url)


class Connection:
    def __init__(self, membership: Membership, route: Route) -> None:
        self.membership = membership
        self.coordinator = membership.coordinator
        self._proxy = _proxy_for(self.coordinator, route)
        tls = self.coordinator.tls()
        if route.authorities:
            tls.load_verify_locations(cadata=route.authorities)
        if self._proxy or "SSL_CERT_FILE" in os.environ:
            tls.load_default_certs()  # Where a hospital installs the authority of a proxy that inspects TLS.
        secure_proxy = self._proxy.startswith("https:")
        self.http = httpx.Client(
            base_url=f"https://{self.coordinator.address}",
            headers={VERSION_HEADER: release_line(), "accept-encoding": "identity", "user-agent": "rtfed"},
            verify=tls,
            proxy=httpx.Proxy(self._proxy, ssl_context=tls if secure_proxy else None) if self._proxy else None,
            trust_env=False,
            follow_redirects=False,
            timeout=_TIMEOUT,
            event_hooks={"response": [_bound]},
        )

    def close(self) -> None:
        self.http.close()

    @property
    def way(self) -> str:
        return _in_words(self._proxy)

    def enrol(self, invitation: Keys, node_key: bytes) -> None:
        enrolment = Enrolment(member=self.membership.member, node_key=node_key.hex())
        self._ask(ENROL_PATH, Packet(enrolment), invitation, Received)

    def hello(self, lacking: tuple[str, ...] = ()) -> Welcome:
        hello = Hello(nonce=secrets.token_hex(32), lacking=lacking)
        return self._ask(HELLO_PATH, Packet(hello), self.membership.keys, Welcome)

    def _ask(self, path: str, packet: Packet[Any], keys: Keys, kind: type[H]) -> H:
        with self.explained():
            wire = self.http.post(path + keys.public_signing, content=packet.signed(keys)).raise_for_status().content
        with contextlib.suppress(Refusal):
            answer = open_packet(wire, self.coordinator.key).header
            if isinstance(answer, kind) and getattr(answer, "request", None) == packet.digest:
                return answer
        raise Unreachable(
            "identity", f"What answers at {self.coordinator.address} is not the invitation's coordinator."
        )

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except httpx.HTTPStatusError as error:
            raise Unreachable(*self._refused(error.response)) from None
        except httpx.HTTPError as error:
            raise Unreachable(*self._failed(error)) from None

    def _refused(self, response: httpx.Response) -> tuple[str, str]:
        try:
            turned = TurnedAway.model_validate_json(response.content)
        except ValidationError:
            cause = "proxy" if self._proxy else "port"
            answer = f"HTTP status {response.status_code}"
            return cause, f"Something other than rtfed answers for {self.coordinator.address}, {self.way}: {answer}."
        if turned.cause == "clock":
            ahead = time.time() - turned.time
            return "clock", (
                f"This machine's clock is {abs(ahead):.0f} s {'ahead of' if ahead > 0 else 'behind'} the coordinator's."
                " It may be at most 5 s ahead or 300 s behind. Synchronise whichever is wrong."
            )
        versions = f"The coordinator runs rtfed {turned.version}, and this site {release_line()}. They must agree."
        if turned.version != release_line():
            return "version", versions
        return _TURNED_AWAY.get(turned.cause, ("proxy", "A request was altered on its way to the coordinator."))

    def _failed(self, error: httpx.HTTPError) -> tuple[str, str]:
        host, port, causes = self.coordinator.host, self.coordinator.port, list(_chain(error))
        for cause in causes:
            if isinstance(cause, ssl.SSLCertVerificationError):
                return _distrusted(cause, host)
        if isinstance(error, httpx.ProxyError):
            status = str(error).partition(" ")[0]
            wants = "It wants a user name and password." if status == "407" else "It may not allow that host or port."
            return "proxy", f"No way to {host}:{port} {self.way}: it says {error!s:.80}. {wants}"
        if self._proxy:
            return "proxy", f"No answer from {host}:{port} {self.way}. Check the proxy's address, and that both are up."
        if any(isinstance(cause, socket.gaierror) for cause in causes):
            return (
                "name",
                f"The name {host} cannot be resolved. If this network needs a proxy: rtfed client route --help",
            )
        if any(isinstance(cause, ssl.SSLError) for cause in causes):
            return "port", f"Port {port} of {host} does not speak TLS, or broke off."
        return "port", f"No answer from port {port} of {host}. The server is down, or a firewall is in the way."


def way_of(coordinator: Coordinator, route: Route) -> str:
    """How a connection would be made, in words."""
    return _in_words(_proxy_for(coordinator, route))


def _in_words(proxy: str) -> str:
    """Without the proxy's password."""
    return f"through the proxy {httpx.URL(proxy).netloc.decode()}" if proxy else "with no proxy"


def _proxy_for(coordinator: Coordinator, route: Route) -> str:
    if route.proxy is not None:
        return route.proxy
    system = urllib.request.getproxies().get("https")
    return checked_proxy(system) if system and not urllib.request.proxy_bypass(coordinator.address) else ""


def _distrusted(error: ssl.SSLCertVerificationError, host: str) -> tuple[str, str]:
    clock = f"this machine's clock ({time.strftime('%Y-%m-%d %H:%M UTC', time.gmtime())})"
    if error.verify_code in _NOT_YET_VALID:
        return "clock", f"The certificate is not yet valid, so {clock} is probably behind."
    if error.verify_code in _EXPIRED:
        return "certificate", f"It has expired by {clock}. If that is right, the coordinator must renew it."
    if error.verify_code in _WRONG_NAME:
        return "certificate", f"It is not for {host}."
    return "certificate", (
        "It is from an authority that this site does not know. If a proxy inspects TLS here, give its authority with"
        " --ca-bundle FILE, to `rtfed client join` or `rtfed client route`."
    )


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


class _Bounded(httpx.SyncByteStream):
    def __init__(self, stream: httpx.SyncByteStream, limit: int) -> None:
        self._stream, self._left = stream, limit

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._stream:
            self._left -= len(chunk)
            if self._left < 0:
                raise Unreachable("size", "The coordinator's answer is larger than any that rtfed sends.")
            yield chunk

    def close(self) -> None:
        self._stream.close()


def _bound(response: httpx.Response) -> None:
    """Runs before a body is read. Nothing is decompressed, since a small body could unpack to any size."""
    assert isinstance(response.stream, httpx.SyncByteStream)
    response.headers.pop("content-encoding", None)
    carries_packet = response.is_success and response.request.url.path.endswith("/pull-messages")
    response.stream = _Bounded(response.stream, MAX_PACKET_BYTES if carries_packet else 2 * MAX_HEADER_BYTES)
