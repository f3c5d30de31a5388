"""Who may use a console: a browser on this machine that was given its address, and no other page in that browser."""

import hmac
import secrets
from dataclasses import dataclass, field

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK = "127.0.0.1"
MOST_MB = 200
"""Of one form, with its files."""
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:;"
    " connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
    "referrer-policy": "same-origin",  # With no-referrer, a browser would not say where a form comes from.
    "cross-origin-resource-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
}


@dataclass(frozen=True)
class Address:
    """The secret begins every path. A cookie would not do: a browser sends it to every port of this machine."""

    port: int
    secret: str = field(default_factory=lambda: secrets.token_hex(16), repr=False)

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.port}/{self.secret}/"


class Guard:
    """Stands before all else, so a request that it refuses is not read any further."""

    def __init__(self, app: ASGIApp, address: Address) -> None:
        self._app, self._address = app, address

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await (self._refusal(scope) or self._app)(scope, receive, send_guarded)

    def _refusal(self, scope: Scope) -> PlainTextResponse | None:
        headers, port = Headers(scope=scope), self._address.port
        host, secret = headers.get("host"), scope["raw_path"].removeprefix(b"/").partition(b"/")[0]
        is_here = host in (f"{LOOPBACK}:{port}", f"localhost:{port}")
        if not is_here or not hmac.compare_digest(secret, self._address.secret.encode()):
            return PlainTextResponse("Use the whole address that the console printed when it last started.", 403)
        own, only_reads = f"http://{host}", scope["method"] in ("GET", "HEAD")
        if headers.get("origin", own if only_reads else None) != own or (
            headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        ):
            return PlainTextResponse("No other page may open the console. Paste its address into a new tab.", 403)
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MOST_MB * 10**6:
            return PlainTextResponse(f"A form with its files may have at most {MOST_MB} MB. Nothing was changed.", 413)
        return None
