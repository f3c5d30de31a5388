"""The studies: an offer's review and the decision on it, a study that runs, and its results."""

from datetime import UTC, datetime
from pathlib import Path

from starlette.responses import Response

from rtfed.checking.remarks import patients_in_words
from rtfed.console.downloads import download, file_from, files_in, zipped
from rtfed.console.jobs import Job
from rtfed.console.paging import paged
from rtfed.console.visit import Visit
from rtfed.errors import InputError
from rtfed.listing import SHORT_ID
from rtfed.report.arms import ARMS
from rtfed_client.approval import Proposal
from rtfed_client.console.models import sign_off
from rtfed_client.console.pages import page, screen
from rtfed_client.console.remedies import plain_page
from rtfed_client.console.work import Done, as_it_stands, change, look, looked_up, service, shown, start, value_of
from rtfed_client.looking import Look, StudyStanding
from rtfed_client.service import SiteService

_FIRST = {"pending": 0, "approved": 1}


def _studies(visit: Visit) -> Response:
    with look(visit) as now:
        studies, standing = sorted(now.studies(), key=lambda study: _FIRST.get(study.state, 2)), now.standing()
    rows = paged(studies, visit.query, lambda one: f"{one.id} {one.title} {one.task} {one.cohort} {one.state}")
    return page(visit, "studies", studies=rows, standing=standing)


def _standing(visit: Visit) -> StudyStanding:
    with look(visit) as now:
        return now.study(visit.parts["id"])


def _preparing(visit: Visit, now: Look, found: StudyStanding) -> tuple[Job | None, bool]:
    """The job that makes the study's proposal, and whether one has just been dropped since it no longer holds."""
    job, stamp = as_it_stands(visit, key := f"proposal/{found.id}/"), now.proposal_stamp(found.study.cohort_name)
    made = value_of(job)
    if job and job.state == "done" and (not made or found.state != "pending" or made[0].stamp != stamp):
        visit.jobs.forget(key)
        return None, True
    return job, False


def _study(visit: Visit) -> Response:
    changing = as_it_stands(visit, f"study/{_standing(visit).id}/")
    with look(visit) as now:
        found = now.study(visit.parts["id"])
        stamp, standing = now.review_stamp(found), now.standing()
        has_cohort = any(cohort.id == found.study.cohort_name for cohort in now.cohorts())
        preparing, was_stale = _preparing(visit, now, found)
        names = sorted({entry.id for entry in now.sign_offs()})
    review = looked_up(
        visit,
        f"review/{found.id}/",
        stamp,
        "Working out what the study costs",
        lambda now: (plain_page(now.review(found.id)), now.metric(found.study)),
    )
    return page(
        visit,
        "study",
        found=found,
        standing=standing,
        has_cohort=has_cohort,
        review=review,
        preparing=preparing,
        was_stale=was_stale,
        changing=shown(visit, changing, beside=review),
        arms=ARMS,
        names=names,
        files=files_in(found.results.report.parent) if found.results else [],
    )


def _prepare(visit: Visit) -> Response:
    study = _standing(visit).id
    start(
        visit,
        f"proposal/{study}/",
        "Timing the study, and reading its patients",
        lambda site: (site.prepare_approval(study), datetime.now(UTC)),
    )
    return visit.go(f"{visit.here()}#decision")


def _approve(visit: Visit) -> Response:
    with look(visit) as now:
        found = now.study(visit.parts["id"])
        made = value_of(_preparing(visit, now, found)[0])
    if found.state != "pending":
        raise InputError(f"This study is {found.state} already.")
    if not made or made[1].isoformat() != visit.sent.text("read"):
        raise InputError(
            "What you were shown of this site's patients no longer holds, so nothing was approved. Look at it again."
        )
    proposal: Proposal = made[0]
    leave_out, study, url = "leave_out" in visit.sent, found.study, visit.here()
    proposal.check_affordable(leave_out=leave_out)
    if "stable" not in visit.sent:
        raise InputError("Nothing was approved. Tick the box to confirm that the patient IDs are stable.")
    cost = (
        f"Each is charged epsilon {study.epsilon:g}."
        if study.private
        else "It adds no noise, so they lose their lifetime guarantee."
    )
    visit.confirm(
        f"Approve the study {found.id[:SHORT_ID]}?",
        f'It takes {patients_in_words(len(proposal.able))} of the cohort "{study.cohort_name}". {cost}',
        "You can leave the study later, but what has left the site by then stays out.",
        button="Approve the study",
    )

    def approve(site: SiteService) -> Done:
        try:
            site.approve(proposal, leave_out=leave_out, if_unchanged=True)
        finally:
            visit.jobs.forget(f"proposal/{found.id}/")
        return Done("Approved. The study runs while this site's client does.", url)

    return change(visit, f"study/{found.id}/", "Approving the study", approve, queued=False)


def _reject(visit: Visit) -> Response:
    found = _standing(visit)
    if found.state != visit.sent.text("state"):
        raise InputError(f"This study is {found.state} by now, so nothing was changed.")
    if found.state == "approved":
        visit.confirm(
            f"Leave the study {found.id[:SHORT_ID]}?",
            "Nothing more leaves this site for it, and what it has not used of the budget is returned.",
            "It cannot go on without this site, and you cannot join it again.",
            button="Leave the study",
        )
    else:
        visit.confirm(
            f"Reject the study {found.id[:SHORT_ID]}?",
            "The coordinator sees your decision. You cannot take it back, but they can offer the study anew.",
            button="Reject the study",
        )
    service(visit).reject(found.id)
    visit.jobs.forget(f"proposal/{found.id}/")
    return visit.go(visit.here(), "Rejected. Nothing more leaves this site for it.")


def _work_out(visit: Visit) -> Response:
    study, url = _standing(visit).id, visit.here()

    def work_out(site: SiteService) -> Done:
        site.results(study)
        return Done("The results are ready.", url, with_notes=False)

    return change(visit, f"study/{study}/", "Working out the results", work_out)


def _sign_off(visit: Visit) -> Response:
    found = _standing(visit)
    if not found.results or (model := found.results.models.get(visit.sent.text("arm"))) is None:
        raise InputError("This study has no such model.")
    return sign_off(visit, f"study/{found.id}/", model, f'the model "{visit.sent.text("arm")}" of this study')


def _review(visit: Visit) -> Response:
    with look(visit) as now:
        study = now.study(visit.parts["id"]).id
        return download(f"review-{study[:SHORT_ID]}.html", now.review(study).html().encode(errors="backslashreplace"))


def _results_folder(visit: Visit) -> Path:
    if (results := _standing(visit).results) is None:
        raise InputError("This study has no results yet.")
    return results.report.parent


SCREENS = (
    screen("/studies", _studies, needs_joining=True),
    screen(
        "/studies/{id}",
        _study,
        needs_joining=True,
        prepare=_prepare,
        approve=_approve,
        reject=_reject,
        results=_work_out,
        sign_off=_sign_off,
    ),
    screen("/studies/{id}/review", _review, needs_joining=True),
    screen(
        "/studies/{id}/all",
        lambda visit: zipped(_results_folder(visit), f"results-{visit.parts['id'][:SHORT_ID]}"),
        needs_joining=True,
    ),
    screen(
        "/studies/{id}/file",
        lambda visit: file_from(_results_folder(visit), visit.query.text("file")),
        needs_joining=True,
    ),
)
