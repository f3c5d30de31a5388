"""The studies that have been begun: watching, stopping, resuming, and their results."""

from pathlib import Path
from tempfile import TemporaryDirectory

from starlette.responses import Response

from rtfed.console.downloads import download, file_from, files_in, zipped
from rtfed.console.jobs import Job
from rtfed.console.paging import paged
from rtfed.console.visit import Screen, Visit
from rtfed.errors import InputError
from rtfed.files import file_sha256
from rtfed.listing import SHORT_ID
from rtfed_server.apart import Work
from rtfed_server.console.asking import coordinator, in_console_words
from rtfed_server.in_full import StudyInFull

_DOING: dict[Work, str] = {
    "run": "Running",
    "stop": "Stopping",
    "results": "Writing the results of",
    "checkpoint": "Making a checkpoint of",
}


def _list(visit: Visit) -> Response:
    service = coordinator(visit)
    studies = paged(service.studies_in_brief(), visit.query, lambda one: f"{one.id} {one.title} {one.task} {one.state}")
    return visit.page("studies", studies=studies, drafts=service.drafts().all())


def _study(visit: Visit) -> StudyInFull:
    return coordinator(visit).study(visit.parts["id"])


def _show(visit: Visit) -> Response:
    """The jobs are looked at first, so that a page which shows none as busy also shows what they have done."""
    busy = {job.key for job in visit.jobs.busy()}
    full = _study(visit)
    jobs = {work: job for work in _DOING if (job := visit.jobs.find(f"{work} {full.status.id}"))}
    return visit.page(
        "study",
        full=full,
        jobs=jobs,
        busy=[work for work, job in jobs.items() if job.key in busy or job.is_busy],
        files=files_in(full.results) if full.results else [],
        words=in_console_words,
    )


def _start(visit: Visit, work: Work, study: str, title: str) -> Response:
    def apart(job: Job) -> tuple[bytes, str] | None:
        if work != "checkpoint":
            coordinator(visit, job).apart(work, study)
            return None
        with TemporaryDirectory(prefix="rtfed-") as folder:
            coordinator(visit, job).apart(work, study, file := Path(folder, "checkpoint.rtfed"))
            return file.read_bytes(), file_sha256(file)

    address = visit.url("studies", study)
    visit.jobs.start(f"{work} {study}", f"{_DOING[work]} {title:.80}", address, apart, queued=False)
    return visit.go(address)


def start_running(visit: Visit, study: str, title: str) -> Response:
    return _start(visit, "run", study, title)


def _resume(visit: Visit) -> Response:
    status = _study(visit).status
    if status.state not in ("approval", "training"):
        raise InputError("The study has ended, so there is nothing to resume.")
    if status.running:
        raise InputError("The study is running already.")
    return start_running(visit, status.id, status.title)


def _stop(visit: Visit) -> Response:
    status = _study(visit).status
    if status.state == "finished":
        raise InputError("The study has finished.")
    visit.confirm(
        f"Stop \N{LEFT DOUBLE QUOTATION MARK}{status.title}\N{RIGHT DOUBLE QUOTATION MARK} for good?",
        "It cannot be resumed. The sites get back the budget that it has not used; what it has used stays spent.",
        "If its training is complete, the sites still get the model, and you its report.",
        button="Stop the study",
    )
    return _start(visit, "stop", status.id, status.title)


def _write_results(visit: Visit) -> Response:
    status = _study(visit).status
    return _start(visit, "results", status.id, status.title)


def _make_checkpoint(visit: Visit) -> Response:
    status = _study(visit).status
    return _start(visit, "checkpoint", status.id, status.title)


def _copy(visit: Visit) -> Response:
    return visit.go(visit.url("new", "drafts", coordinator(visit).drafts().from_study(visit.parts["id"])))


def _study_file(visit: Visit) -> Response:
    study = visit.parts["id"]
    return download(f"study-{study[:SHORT_ID]}.toml", coordinator(visit).study_file(study).encode())


def _checkpoint(visit: Visit) -> Response:
    study = visit.parts["id"]
    if not ((job := visit.jobs.find(f"checkpoint {study}")) and job.result):
        raise InputError("The console has no checkpoint of this study. Make one on the study's page.")
    return download(f"checkpoint-{study[:SHORT_ID]}.rtfed", job.result[0])


def _results(visit: Visit) -> Path:
    if (folder := _study(visit).results) is None:
        raise InputError("The console has no results of this study. See the study's page.")
    return folder


_ACTIONS = {"resume": _resume, "stop": _stop, "results": _write_results, "checkpoint": _make_checkpoint, "copy": _copy}
SCREENS = (
    Screen("/studies", _list),
    Screen("/studies/{id}", _show, _ACTIONS),
    Screen("/studies/{id}/study.toml", _study_file),
    Screen("/studies/{id}/checkpoint", _checkpoint),
    Screen(
        "/studies/{id}/results.zip", lambda visit: zipped(_results(visit), f"results-{visit.parts['id'][:SHORT_ID]}")
    ),
    Screen("/studies/{id}/results/{name:path}", lambda visit: file_from(_results(visit), visit.parts["name"])),
)
