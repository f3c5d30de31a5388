"""Serves a console on loopback."""

import signal
import socket
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import jinja2
import uvicorn
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.formparsers import MultiPartException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route, Router
from starlette.types import ASGIApp

from rtfed.console.forms import Form
from rtfed.console.guard import LOOPBACK, Address, Guard
from rtfed.console.jobs import Jobs, explained
from rtfed.console.visit import Console, Running, Screen, Unconfirmed, Visit
from rtfed.errors import InputError, RtfedError
from rtfed.report.page import templates
from rtfed.terminal import printable_lines

_MOST_FIELDS = 20_000
_MEDIA_TYPES = {"look.css": "text/css", "console.css": "text/css", "console.js": "text/javascript"}


def serve(console: Console, home: Path, port: int) -> None:
    """Prints the address, which has a new secret each time, and goes on until SIGINT or SIGTERM."""
    try:
        listening = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise RtfedError(f"Port {port} cannot be used ({error.strerror}). Give another with --port.") from None
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Else long work's processes would outlive the console.
    sys.setswitchinterval(1e-4)  # Else a page waits 5 ms for long work's thread after each of its file operations.
    with listening, suppress(KeyboardInterrupt):
        address, jobs = Address(listening.getsockname()[1]), Jobs()
        config = uvicorn.Config(
            application(console, home, address, jobs),
            http="h11",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,  # The addresses hold the secret.
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=2,
        )
        print(f"Open this in a browser on this machine: {address.url}")
        print("Whoever has that address can act for you, so keep it to yourself. Ctrl-C ends the console.", flush=True)
        try:
            uvicorn.Server(config).run([listening])
        finally:
            jobs.wind_up()


def application(console: Console, home: Path, address: Address, jobs: Jobs | None = None) -> ASGIApp:
    pages = templates((console.package, "templates"), ("rtfed.console", "templates"))
    pages.undefined, pages.finalize = jinja2.StrictUndefined, _plain
    pages.lstrip_blocks, pages.auto_reload = True, False
    running = Running(console, home, address, pages, jobs or Jobs())
    screens = (
        *console.screens,
        *(Screen(f"/static/{name}", partial(_static, name)) for name in _MEDIA_TYPES),
        Screen("/{rest:path}", _missing),
    )
    routes = [Route(one.path, partial(_endpoint, running, one), methods=["GET", "POST"]) for one in screens]
    return Guard(Router([Mount(f"/{address.secret}", routes=routes)]), address)


def _plain(value: object) -> object:
    """Nor can a name from a file turn the direction of what follows it. Markup is a subclass, and stays."""
    return printable_lines(value.replace("\r\n", "\n").replace("\t", " ")) if type(value) is str else value


async def _endpoint(running: Running, screen: Screen, request: Request) -> Response:
    path = request.scope["path"].removeprefix(f"/{running.address.secret}/")
    query = QueryParams([(name, running.seal.text(value)) for name, value in request.query_params.multi_items()])
    visit = Visit(running, request.path_params, path, Form(query), None)
    if request.method != "POST":
        return await run_in_threadpool(_shown, screen, visit)
    try:
        async with request.form(max_fields=_MOST_FIELDS) as fields:
            visit.form = Form(fields)
            return await run_in_threadpool(_acted, screen, visit)
    except MultiPartException:
        visit.error = InputError("The form could not be read, and nothing was changed.")
        return await run_in_threadpool(_shown, screen, visit)


def _acted(screen: Screen, visit: Visit) -> Response:
    try:
        return {"cancel": _cancel, "find": _find, **screen.actions}.get(visit.sent.text("do"), _missing)(visit)
    except Unconfirmed as unconfirmed:
        return unconfirmed.question
    except Exception as error:
        visit.error = explained(error)
        return _shown(screen, visit)


def _shown(screen: Screen, visit: Visit) -> Response:
    try:
        return screen.show(visit)
    except Exception as error:
        visit.error = InputError(str(explained(error)))
        return visit.page("fault")


def _cancel(visit: Visit) -> Response:
    if (job := visit.jobs.find(visit.sent.text("job"))) and job.queued:
        job.cancel()
    return visit.go(visit.here())


def _find(visit: Visit) -> Response:
    """A form that went by GET would put what was typed into the address, unsealed."""
    return visit.go(visit.here(find=visit.sent.text("find"), page=None))


def _static(name: str, visit: Visit) -> Response:
    return Response(visit.running.templates.get_template(name).render(), media_type=_MEDIA_TYPES[name])


def _missing(visit: Visit) -> Response:
    raise InputError("The console has no such page or button.")
