"""One request to a console, and the ways to answer it."""

import hashlib
import secrets
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, urlencode

import jinja2
from starlette.responses import HTMLResponse, RedirectResponse, Response

from rtfed.console.forms import FieldErrors, Form
from rtfed.console.guard import Address
from rtfed.console.jobs import Jobs
from rtfed.console.sealing import Seal
from rtfed.errors import RtfedError

Handler = Callable[["Visit"], Response]


@dataclass(frozen=True)
class Screen:
    path: str
    """As Starlette reads it, such as "/studies/{id}"."""
    show: Handler
    """It changes nothing that is stored. After a mistake it is called again, and its fields keep what was typed."""
    actions: Mapping[str, Handler] = field(default_factory=dict)
    """By the value of the button, which is named "do"."""


@dataclass(frozen=True)
class Console:
    title: str
    package: str
    """Its folder `templates` has the pages."""
    menu: Mapping[str, str]
    """The label of each first part of a path."""
    screens: Sequence[Screen]
    sealed: Collection[str] = ()
    """The fields of a query that may name a patient."""


@dataclass(frozen=True)
class Running:
    """All that a console holds while it runs. What lasts is in the home."""

    console: Console
    home: Path
    address: Address
    templates: jinja2.Environment
    jobs: Jobs = field(default_factory=Jobs)
    seal: Seal = field(default_factory=Seal)
    told: deque[tuple[str, str]] = field(default_factory=lambda: deque(maxlen=100))
    """Messages by their tokens. So an address holds none, and cannot make one up."""


class Unconfirmed(Exception):
    def __init__(self, question: Response) -> None:
        self.question = question


@dataclass
class Visit:
    running: Running
    parts: Mapping[str, str]
    """Those of the screen's path, by name."""
    path: str
    """After the secret."""
    query: Form
    form: Form | None
    """None unless one was sent."""
    error: RtfedError | None = None

    @property
    def home(self) -> Path:
        return self.running.home

    @property
    def jobs(self) -> Jobs:
        return self.running.jobs

    @property
    def sent(self) -> Form:
        assert self.form is not None
        return self.form

    @property
    def errors(self) -> Mapping[str, str]:
        """By field."""
        return self.error.by_field if isinstance(self.error, FieldErrors) else {}

    @property
    def told(self) -> str:
        return "" if self.form else dict(self.running.told.copy()).get(self.query.text("told"), "")

    def url(self, *parts: str, **query: object) -> str:
        """A browser would read a part such as "..", so a user's free text belongs in the query."""
        given = {name: value for name, value in query.items() if value not in (None, "")}
        given |= {
            name: self.running.seal.token(str(given[name])) for name in given.keys() & self.running.console.sealed
        }
        path = "/".join([self.running.address.secret, *(quote(part, errors="replace") for part in parts)])
        return f"/{path}?{urlencode(given, doseq=True, errors='replace')}".removesuffix("?")

    def here(self, **changed: object) -> str:
        """This page's address, with these changes to its query."""
        return self.url(self.path, **(dict(self.query.pairs()) | {"told": None} | changed))

    def page(self, template: str, **values: object) -> Response:
        text = self.running.templates.get_template(f"{template}.html.jinja").render(visit=self, url=self.url, **values)
        return HTMLResponse(text.encode(errors="backslashreplace"), 400 if self.error else 200)

    def go(self, url: str, told: str = "") -> Response:
        """After a change, so that reloading does not repeat it. That page begins with what is `told`."""
        if told:
            self.running.told.append((token := secrets.token_hex(4), told))
            url += f"{'&' if '?' in url else '?'}told={token}"
        return RedirectResponse(url, 303)

    def confirm(self, question: str, *consequences: str, button: str) -> None:
        """Returns only if the person has said yes on a page of its own, which sends the form again without files.

        A yes holds for the words that were shown. If they are others by now, the person is asked again.
        """
        asked = hashlib.sha256(ascii((question, consequences)).encode()).hexdigest()
        if "confirmed" not in self.sent or self.sent.text("asked") not in ("", asked):
            raise Unconfirmed(
                self.page("confirm", question=question, consequences=consequences, button=button, asked=asked)
            )
