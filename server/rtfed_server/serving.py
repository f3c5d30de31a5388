"""Runs the server until it is told to stop."""

import asyncio
import contextlib
import ipaddress
import signal
import socket
import ssl
import sys
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import uvicorn
from starlette.types import ASGIApp

from rtfed.errors import RtfedError
from rtfed.events import say
from rtfed.locks import only_process
from rtfed.schema.stored import write_stored
from rtfed_server.certificates import server_tls
from rtfed_server.endpoints import SMALL_BODY_BYTES, Endpoints, as_app
from rtfed_server.home import ControlAddress, ServerHome
from rtfed_server.journal import study_folder, study_ids
from rtfed_server.limits import GuardedConnection
from rtfed_server.study_folder import StudyFolder

_DAY_SECONDS = 86_400
_RENEW_AHEAD = timedelta(days=60)


class _Listener(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """There are two listeners, so `_run` takes the signals for both."""
        yield


def serve(home: ServerHome, bind: str | None, port: int | None) -> None:
    running = f"A server is running on {home.folder} already."
    with only_process(home.lock_file, running, patience_seconds=2):
        if not home.revocations.reconcile():
            raise RtfedError(
                f"{home.folder} is a copy, and this machine has no record of whom its coordinator has revoked since it"
                " was made. Look at `rtfed server sites`, revoke again each site that was revoked, and then run:"
                " rtfed server restored"
            )
        if home.narrow_authority():
            say(
                "The certificate authority is now limited to TLS servers. The sites need do nothing, but whoever has"
                f" installed the old {home.ca_file.name} in a proxy or a system should replace it with {home.ca_file}."
            )
        home.control_file.unlink(missing_ok=True)
        public = _listen(bind or _default_bind(home.coordinator.host), port or home.coordinator.port)
        with public, _listen("127.0.0.1", 0) as local:
            asyncio.run(_run(home, public, local))


def _default_bind(host: str) -> str:
    """Every address, unless the sites were told that the server is on their own machine."""
    with contextlib.suppress(ValueError):
        if ipaddress.ip_address(host).is_loopback:
            return host
    if host == "localhost":
        return "127.0.0.1"
    return "::" if socket.has_dualstack_ipv6() else "0.0.0.0"


def _listen(address: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        listener = socket.create_server((address, port), family=family, dualstack_ipv6=address == "::")
    except OSError as error:
        raise RtfedError(f"Cannot listen on port {port} of {address}: {error.strerror}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _listener(app: ASGIApp, tls: ssl.SSLContext | None) -> _Listener:
    config = uvicorn.Config(
        app,
        http=GuardedConnection,
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=60,
        timeout_graceful_shutdown=3,
        h11_max_incomplete_event_size=SMALL_BODY_BYTES,
    )
    config.load()
    config.ssl = tls
    return _Listener(config)


async def _run(home: ServerHome, public: socket.socket, local: socket.socket) -> None:
    endpoints, tls = Endpoints(home), server_tls(home.certificate_file)
    listeners = {public: _listener(as_app(endpoints.public), tls), local: _listener(as_app(endpoints.local), None)}

    def close(*_: object) -> None:
        endpoints.closing = True
        for listener in listeners.values():
            listener.should_exit = True

    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, close)
    write_stored(home.control_file, ControlAddress(port=local.getsockname()[1], token=endpoints.token))
    say(f"Listening for sites at https://{home.coordinator.address}")
    serving = [listener.serve([sock]) for sock, listener in listeners.items()]
    await asyncio.gather(_keep_current(home, tls, endpoints), _keep_salvaging(home, endpoints), *serving)


async def _keep_salvaging(home: ServerHome, endpoints: Endpoints) -> None:
    while not endpoints.closing:
        for study in study_ids(home.studies_folder):
            with contextlib.suppress(RtfedError, OSError):  # The sites' calls meet the same fault, and name it.
                if (folder := study_folder(home.studies_folder, study)).salvage_due.exists():
                    await _salvage(folder, endpoints)
        await asyncio.sleep(0.5)


async def _salvage(folder: StudyFolder, endpoints: Endpoints) -> None:
    """In a process of its own, since a replay loads the task and takes as much memory as the study did."""
    process = await asyncio.create_subprocess_exec(sys.executable, "-P", "-m", "rtfed_server.stopping", folder.path)
    while process.returncode is None and not endpoints.closing:
        await asyncio.sleep(0.1)
    if not endpoints.closing:
        folder.salvage_due.unlink(missing_ok=True)
    elif process.returncode is None:
        process.kill()
        await process.wait()


async def _keep_current(home: ServerHome, tls: ssl.SSLContext, endpoints: Endpoints) -> None:
    """Renews the server's own certificate in time, and takes up a renewed one without a restart.

    It also takes up what a command has revoked in another copy of the home, or could not record itself.
    """
    loaded, next_look = b"", 0.0
    while not endpoints.closing:
        if time.monotonic() >= next_look:
            next_look, expiry = time.monotonic() + _DAY_SECONDS, home.certificate.not_valid_after_utc
            is_due = expiry - datetime.now(UTC) < _RENEW_AHEAD
            if is_due and home.issues_its_own():
                home.renew()
            elif is_due:
                say(f"The certificate expires on {expiry:%Y-%m-%d}. See: rtfed server renew --help")
        if (current := home.certificate_file.read_bytes()) != loaded:
            tls.load_cert_chain(home.certificate_file)
            loaded = current
        await asyncio.sleep(0.5)
        with contextlib.suppress(RtfedError, OSError):  # The sites' calls meet the same fault, and name it.
            home.revocations.reconcile()
