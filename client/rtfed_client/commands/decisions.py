"""The commands of `rtfed client` that are about one study."""

import sys
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rtfed.errors import InputError, RtfedError
from rtfed.homes import HomeOption, JsonOption, home_folder

if TYPE_CHECKING:
    from rtfed_client.approval import Candidates
    from rtfed_client.home import SiteHome

_Id = Annotated[str, typer.Argument(metavar="ID", help="Its first letters, from: rtfed client studies")]


def open_home(context: typer.Context, home: Path | None) -> "SiteHome":
    from rtfed_client.erasure import tidy
    from rtfed_client.home import SiteHome

    opened = SiteHome.open(home_folder(home, context))
    tidy(opened)
    return opened


def studies(context: typer.Context, json: JsonOption = False, home: HomeOption = None) -> None:
    """List the studies that this site has been offered."""
    from rtfed.listing import print_listing
    from rtfed_client.accounts import study_rows

    empty = "No study has been offered. Offers arrive while `rtfed client` runs."
    print_listing(study_rows(open_home(context, home)), as_json=json, empty=empty)


def review(
    context: typer.Context,
    study: Annotated[str, typer.Argument(metavar="ID", help="An offer's first letters, a study file, or a task.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Where the page goes.")] = None,
    home: HomeOption = None,
) -> None:
    """Explain a study, and write a page for the data protection officer."""
    from rtfed.report.folder import claim
    from rtfed.studies.registry import load_study, task_names
    from rtfed_client.home import SiteHome
    from rtfed_client.offers import offered_as
    from rtfed_client.policy import Policy
    from rtfed_client.review import as_text, review_of_file, review_of_offer

    site = SiteHome(home_folder(home, context))
    if Path(study).is_file() or study in task_names() or not site.has_joined:
        page = review_of_file(load_study(study), site.policy if site.has_joined else Policy())
        out = out or Path("rtfed-review")
    else:
        offered = offered_as(site, study)
        page, out = review_of_offer(site, offered), out or offered.folder / "review"
    claim(out)
    print(f"{as_text(page)}\n\nThe page: {page.write(out)}")


def approve(
    context: typer.Context,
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
    opened = open_home(context, home)
    from rtfed.studies.registry import load_task, settings_of
    from rtfed.terminal import printable
    from rtfed_client import approval
    from rtfed_client.offers import offered_as
    from rtfed_client.review import as_text, review_of_offer

    offered = offered_as(opened, study)
    approval.check_approvable(opened, offered)
    print(as_text(review_of_offer(opened, offered)), flush=True)
    timetable = approval.draw_up_timetable(opened, offered)
    print("", "On this machine", textwrap.indent(textwrap.fill(timetable.in_words, 108), "  "), sep="\n", flush=True)
    candidates = approval.read_candidates(opened, offered)
    print("", "This site's patients (for your eyes only)", *_counts(candidates), sep="\n")
    if features := [one.features for one in candidates.able.values()]:
        for notice in load_task(offered.terms.study.task).notices(features, settings_of(offered.terms.study)):
            print(f"! {printable(notice)}")
    else:
        print(
            "! Nobody takes part, so this site would send noise alone. To decline would tell the coordinator as much."
        )
    if yes and not leave_out and opened.ledger.may_be_over_budget(offered.budget(), candidates.cohort, opened.policy):
        raise InputError(
            "With this study, those of this cohort add up to more than a patient's lifetime budget. Approve it with"
            " --leave-out, which goes on without those who cannot afford it, or reject it."
        )
    if candidates.over_budget and not leave_out and (yes or not _asks("Leave out those who cannot afford it?")):
        raise InputError("Some patients cannot afford this study. Approve it with --leave-out, or reject it.")
    if not yes and not _asks("Are the patient IDs stable, and do you approve this study?"):
        raise RtfedError("Not approved.")
    approval.approve(opened, offered, candidates.able, timetable, candidates.cohort)
    print("Approved. The study runs while `rtfed client` does.")


def _counts(candidates: "Candidates") -> list[str]:
    from rtfed.privacy.release import Part
    from rtfed.terminal import printable
    from rtfed_client.approval import named

    held_out = sum(one.part == Part.HELD_OUT for one in candidates.able.values())
    lines = [f"  Taking part: {len(candidates.able)}, of whom {held_out} are held out."]
    for label, ids in (
        ("Excluded", candidates.excluded),
        ("Without enough budget left", candidates.over_budget),
        ("Left out, since their dose or DICOM objects are also under another ID", candidates.same_data),
    ):
        lines += [f"  {label}: {len(ids)} ({named(ids)})."] if ids else []
    if unusable := candidates.unusable:
        first = printable(f"{unusable[0].id}: {unusable[0].reason}")
        lines.append(f"  Unusable: {len(unusable)}, such as {first} (`rtfed check` lists them all.)")
    return lines


def _asks(question: str) -> bool:
    print(f"{question} [y/N] ", end="", flush=True)
    answer = sys.stdin.readline()
    if not answer:
        raise InputError("There is nobody to ask. Approve with --yes.")
    return answer.strip().lower() in ("y", "yes")


def reject(context: typer.Context, study: _Id, home: HomeOption = None) -> None:
    """Decline a study, or leave one that is running. What it has not used of the budget is returned."""
    from rtfed_client.offers import offered_as

    offered = offered_as(open_home(context, home), study)
    if (state := offered.state) not in ("pending", "approved"):
        raise InputError(f"This study is {state} already.")
    offered.end("rejected")
    print("Rejected. Nothing more leaves this site for it.")


def results(
    context: typer.Context,
    study: _Id,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Copy the report and the models there.")] = None,
    home: HomeOption = None,
) -> None:
    """Compare the shared model with this site's own, on its held-out patients."""
    import json

    from rtfed.report.folder import METRICS_FILE
    from rtfed_client.offers import offered_as
    from rtfed_client.results import copy_results, site_results

    opened = open_home(context, home)
    folder = site_results(opened, offered_as(opened, study))
    if out is not None and out.resolve() != folder.resolve():
        copy_results(folder, out)
        folder = out
    metrics = json.loads((folder / METRICS_FILE).read_bytes()) if (folder / METRICS_FILE).exists() else {"arms": {}}
    for arm, value in metrics["arms"].items():
        low, high = metrics["intervals"][arm]
        print(f"{arm:<10} {metrics['metric']} {value:.3g}  ({low:.3g} to {high:.3g})")
    print(f"Report: {folder / 'report.html'}")
