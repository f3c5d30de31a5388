"""How a screen calls the service: at once, or as a job that the page waits for only a moment."""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from starlette.responses import Response

from rtfed.console.forms import Form
from rtfed.console.jobs import Job
from rtfed.console.visit import Visit
from rtfed.errors import InputError, RtfedError
from rtfed_client.console.remedies import plain
from rtfed_client.looking import Look
from rtfed_client.service import SiteService

T = TypeVar("T")

_MOMENT_SECONDS = 0.4
_MOST_NOTES = 8
_OF_PATIENTS = "check/", "trial/", "pictures/", "proposal/"
"""How the keys begin of the jobs whose results hold patients."""


@dataclass
class Work:
    """A job's result, from its start."""

    form: Form | None
    """The one that started it."""
    value: Any = None
    exclusions: str = ""
    """Their stamp at its start, if it reads a cohort's patients."""


@dataclass(frozen=True)
class Done:
    """Of work that has changed something."""

    told: str
    url: str
    link: str = ""
    """What that page is, if it is another than the one that waits."""
    with_notes: bool = True
    """Whether what was said on the way still matters."""


class _Plainly:
    def __init__(self, job: Job) -> None:
        self._job = job

    def note(self, text: str) -> None:
        self._job.note(plain(text))

    def progress(self, items: Iterable[T], description: str, total: int) -> Iterator[T]:
        return self._job.progress(items, description, total)


def service(visit: Visit) -> SiteService:
    return SiteService(visit.home)


def look(visit: Visit) -> AbstractContextManager[Look]:
    return service(visit).look()


def start(
    visit: Visit,
    key: str,
    title: str,
    do: Callable[[SiteService], object],
    *,
    url: str = "",
    queued: bool = True,
    meanwhile: object = None,
) -> Job:
    """Its result is a `Work`, whose value is `meanwhile` until `do` has returned. By default this page shows it."""
    work = Work(visit.form, meanwhile)
    if key.startswith(_OF_PATIENTS):
        with look(visit) as now:
            work.exclusions = now.exclusions_stamp()

    def run(job: Job) -> Work:
        with plain.errors():
            work.value = do(SiteService(visit.home, _Plainly(job)))
        return work

    job = visit.jobs.start(key, title, url or visit.here(), run, queued=queued)
    job.result = job.result or work
    job.wait(_MOMENT_SECONDS)
    return copy.copy(job)


def drop_overtaken(visit: Visit, now: Look) -> None:
    """Empties the results that hold patients from before an exclusion, which a command may have made."""
    if held := [job.result for job in visit.jobs.all() if value_of(job) and job.result.exclusions]:
        with suppress(RtfedError, OSError):  # A page that needs the ledger meets the same error.
            stamp = now.exclusions_stamp()
            for work in held:
                if work.exclusions != stamp:
                    work.value = work.form = None


def as_it_stands(visit: Visit, key: str) -> Job | None:
    """Take it before what it may change. Then no page shows a job as ended beside what was there before it."""
    return copy.copy(visit.jobs.find(key))


def value_of(job: Job | None) -> Any:
    return job.result.value if job and job.result else None


def change(visit: Visit, key: str, title: str, do: Callable[[SiteService], Done], *, queued: bool = True) -> Response:
    """If it takes longer than a moment, this page shows it through `outcome`."""
    job = start(visit, key, title, do, queued=queued)
    if sorted(job.result.form.pairs()) != sorted(visit.sent.pairs()):  # A second click is the same request.
        raise InputError(f"This was not done, since other work had not ended: {job.title}. Repeat it afterwards.")
    if job.is_busy or job.state == "cancelled":
        return visit.go(visit.here())
    visit.jobs.forget(key)
    if job.error:
        raise job.error
    done: Done = value_of(job)
    return visit.go(done.url, " ".join([done.told, *(job.notes[-_MOST_NOTES:] if done.with_notes else ())]))


def outcome(visit: Visit, key: str) -> Job | None:
    """The job of a `change`, for a page that waits for no other."""
    return shown(visit, as_it_stands(visit, key))


def shown(visit: Visit, job: Job | None, *, beside: Job | None = None) -> Job | None:
    """Its end is shown until the page stops changing. After a failure the fields have what was typed."""
    if job and not job.is_busy:
        if not (beside and beside.is_busy):
            visit.jobs.forget(job.key)
        if job.error and job.result and visit.form is None:
            visit.form = job.result.form
    return job


def looked_up(
    visit: Visit, key: str, stamp: str, title: str, find: Callable[[Look], object], *, draws: bool = False
) -> Job:
    """Work that only reads, and so may start when its page is opened. It is kept as long as the stamp is the same."""

    def do(site: SiteService) -> object:
        with site.look() as now:
            return find(now)

    if job := as_it_stands(visit, key + stamp):
        if job.state in ("failed", "cancelled"):  # It is shown once, and tried again at a reload.
            visit.jobs.forget(key)
        return job
    visit.jobs.forget(key)
    return start(visit, key + stamp, title, do, queued=draws)
