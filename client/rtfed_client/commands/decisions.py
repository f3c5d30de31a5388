"""The commands of `rtfed client` that are about one study."""

import sys
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rtfed.commands.options import HomeOption, JsonOption
from rtfed.errors import InputError, RtfedError
from rtfed.listing import print_listing
from rtfed.terminal import printable
from rtfed_client.commands import site

if TYPE_CHECKING:
    from rtfed.report.page import Page
    from rtfed_client.approval import Proposal
    from rtfed_client.timetable import Timetable

_Id = Annotated[str, typer.Argument(metavar="ID", help="Its first letters, from: rtfed client studies")]
_MOST_NAMED = 5


def studies(json: JsonOption = False, home: HomeOption = None) -> None:
    """List the studies that this site has been offered."""
    empty = "No study has been offered. Offers arrive while `rtfed client` runs."
    print_listing(site(home).studies(), as_json=json, empty=empty)


def review(
    study: Annotated[str, typer.Argument(metavar="ID", help="An offer's first letters, a study file, or a task.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Where the page goes.")] = None,
    home: HomeOption = None,
) -> None:
    """Explain a study, and write a page for the data protection officer."""
    page, file = site(home).review(study, out)
    _print_review(page)
    print(f"\nThe page: {file}")


def approve(
    study: _Id,
    yes: Annotated[
        bool, typer.Option("--yes", help="Approve without asking, and confirm that IDs are stable.")
    ] = False,
    leave_out: Annotated[
        bool, typer.Option("--leave-out", help="Go on without patients who cannot afford it.")
    ] = False,
    home: HomeOption = None,
) -> None:
    """Take part in a study, with the cohort as it is now."""
    service = site(home)
    proposal = service.prepare_approval(study, on_review=_print_review, on_timetable=_print_timetable)
    print("", "This site's patients (for your eyes only)", *_patient_lines(proposal), sep="\n")
    if not yes:
        if proposal.over_budget and not leave_out:
            leave_out = _asks("Leave out those who cannot afford it?")
        proposal.check_affordable(leave_out=leave_out)
        if not _asks("Are the patient IDs stable, and do you approve this study?"):
            raise RtfedError("Not approved.")
    service.approve(proposal, leave_out=leave_out, unattended=yes)
    print("Approved. The study runs while `rtfed client` does.")


def _print_review(page: "Page") -> None:
    from rtfed_client.review import as_text

    print(as_text(page), flush=True)


def _print_timetable(timetable: "Timetable") -> None:
    print("", "On this machine", textwrap.indent(textwrap.fill(timetable.in_words, 108), "  "), sep="\n", flush=True)


def _patient_lines(proposal: "Proposal") -> Iterator[str]:
    yield f"  Taking part: {len(proposal.able)}, of whom {proposal.held_out} are held out."
    for label, ids in (
        ("Excluded", proposal.excluded),
        ("Without enough budget left", proposal.over_budget),
        ("Left out, since their dose or DICOM objects are also under another ID", proposal.same_data),
    ):
        if ids:
            yield f"  {label}: {len(ids)} ({_named(ids)})."
    if unusable := proposal.unusable:
        first = printable(f"{unusable[0].id}: {unusable[0].reason}")
        yield f"  Unusable: {len(unusable)}, such as {first} (`rtfed check` lists them all.)"
    for notice in proposal.notices:
        yield f"! {printable(notice)}"
    if not proposal.able:
        yield "! Nobody takes part, so this site would send noise alone. To decline would tell the coordinator as much."


def _named(patient_ids: Sequence[str]) -> str:
    more = len(patient_ids) - _MOST_NAMED
    return printable(", ".join(patient_ids[:_MOST_NAMED])) + (f" and {more} more" if more > 0 else "")


def _asks(question: str) -> bool:
    print(f"{question} [y/N] ", end="", flush=True)
    answer = sys.stdin.readline()
    if not answer:
        raise InputError("There is nobody to ask. Approve with --yes.")
    return answer.strip().lower() in ("y", "yes")


def reject(study: _Id, home: HomeOption = None) -> None:
    """Decline a study, or leave one that is running. What it has not used of the budget is returned."""
    site(home).reject(study)
    print("Rejected. Nothing more leaves this site for it.")


def results(
    study: _Id,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Copy the report and the models there.")] = None,
    home: HomeOption = None,
) -> None:
    """Compare the shared model with this site's own, on its held-out patients."""
    found = site(home).results(study, out)
    for arm, estimate in found.estimates.items():
        print(f"{arm:<10} {found.metric} {estimate.value:.3g}  ({estimate.low:.3g} to {estimate.high:.3g})")
    print(f"Report: {found.report}")
