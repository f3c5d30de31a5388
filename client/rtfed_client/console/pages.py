"""What all the site's pages are drawn with."""

from collections.abc import Callable
from datetime import datetime
from functools import wraps

from starlette.responses import Response

from rtfed.checking.remarks import patients_in_words, some_of
from rtfed.console.visit import Handler, Screen, Visit
from rtfed.listing import SHORT_ID
from rtfed_client.console.remedies import plain
from rtfed_client.console.work import drop_overtaken, look, value_of


def page(visit: Visit, template: str, **values: object) -> Response:
    helpers: dict[str, Callable[..., object]] = {
        "plain": plain,
        "value_of": value_of,
        "some_of": some_of,
        "count": patients_in_words,
        "when": _when,
        "short": lambda digest: digest[:SHORT_ID],
    }
    return visit.page(template, **helpers, **values)


def _when(time: datetime | str) -> str:
    """By this machine's clock."""
    return f"{(datetime.fromisoformat(time) if isinstance(time, str) else time).astimezone():%Y-%m-%d %H:%M}"


def screen(path: str, show: Handler, *, needs_joining: bool = False, **actions: Handler) -> Screen:
    def wrapped(handler: Handler) -> Handler:
        @wraps(handler)
        def handle(visit: Visit) -> Response:
            with plain.errors():
                with look(visit) as now:
                    drop_overtaken(visit, now)
                    if needs_joining and not now.has_joined:
                        return page(visit, "unjoined")
                return handler(visit)

        return handle

    return Screen(path, wrapped(show), {name: wrapped(action) for name, action in actions.items()})
