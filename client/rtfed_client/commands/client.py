"""`rtfed client`: connecting a site, its cohorts and studies, and looking after it."""

import sys
import textwrap
from contextlib import suppress
from math import isnan
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rtfed.commands.options import ConsolePort, HomeOption, JsonOption
from rtfed.errors import InputError, RtfedError
from rtfed.exporters.request import formats_named
from rtfed.listing import print_listing
from rtfed.terminal import printable
from rtfed_client.commands import site
from rtfed_client.receiver.options import (
    KEEP_FREE_MB,
    LOOPBACK,
    MOST_OBJECT_MB,
    Advising,
    Listening,
    Sender,
    address_of,
)

if TYPE_CHECKING:
    from rtfed.report.page import Page
    from rtfed_client.timetable import Timetable

app = typer.Typer()

_Id = Annotated[str, typer.Argument(metavar="ID", help="Its first letters, from: rtfed client studies")]
_By = Annotated[str, typer.Option(metavar="PERSON", help="The physicist who answers for it.")]
_Proxy = Annotated[
    str | None,
    typer.Option(metavar="URL", help='Such as http://proxy:8080; "none" goes direct, "system" follows HTTPS_PROXY.'),
]
_Bundle = Annotated[Path | None, typer.Option(metavar="FILE", help="The authority of a proxy that inspects TLS.")]


@app.callback(invoke_without_command=True)
def client(context: typer.Context, home: HomeOption = None) -> None:
    """A hospital's site. Without a command: connect to the coordinator, and answer approved studies."""
    context.obj = home
    if context.invoked_subcommand is None:
        site(home).serve()


@app.command()
def join(
    file: Annotated[Path, typer.Argument(help="The invitation.")],
    proxy: _Proxy = None,
    ca_bundle: _Bundle = None,
    replace: Annotated[bool, typer.Option("--replace", help="Join again with new keys, and keep the ledger.")] = False,
    home: HomeOption = None,
) -> None:
    """Make this site's keys, and enrol with the coordinator."""
    service = site(home)
    member, coordinator = service.join(file, proxy=proxy, ca_bundle=ca_bundle, replace=replace)
    print(f"Joined {coordinator.address} as {member.name}. This site's state is in {service.folder}.")
    print(f"The coordinator's fingerprint: {coordinator.fingerprint}")
    print(f"This site's fingerprint:       {member.fingerprint}")
    print("Next: rtfed client add COHORT PATH")


@app.command()
def console(port: ConsolePort = 0, home: HomeOption = None) -> None:
    """Print the address of a page on this machine, from which a browser can do the everyday work. It keeps running."""
    from rtfed.console.serving import serve
    from rtfed_client.console.screens import CONSOLE

    service = site(home)
    service.tidy()
    with service.look() as now, suppress(RtfedError, OSError):  # The overview says what is wrong.
        now.receivers()  # It reads thousands of records the first time, for which no page should wait.
    serve(CONSOLE, service.folder, port)


@app.command()
def route(proxy: _Proxy = None, ca_bundle: _Bundle = None, home: HomeOption = None) -> None:
    """Save the proxy and its authority. The client takes them up when it next connects."""
    way = site(home).set_route(proxy=proxy, ca_bundle=ca_bundle)
    print(f"This site connects {way}. Try it with: rtfed client doctor")


@app.command()
def add(
    cohort: Annotated[str, typer.Argument(help="The name by which studies ask for these patients.")],
    path: Annotated[Path, typer.Argument(help="A folder of patients, or a clinical table.")],
    settings: Annotated[Path | None, typer.Option(help="The folder of cohort.toml and structures.toml.")] = None,
    most_patients: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=1_000_000,
            metavar="N",
            help="A round number that the cohort will not outgrow; replies are timed for it. "
            "By default 200, or 2,000 for a table alone.",
        ),
    ] = None,
    home: HomeOption = None,
) -> None:
    """Give a folder or a table a name, and settle how it is read. Nothing is used for a study until you approve it."""
    addition = site(home).add_cohort(cohort, path, settings=settings, most_patients=most_patients)
    questions = (f"! {question}" for question in addition.cohort.questions())
    print(*addition.in_words(cohort), addition.cohort.reading(), *questions, sep="\n")
    print("See who is usable with: rtfed check PATH --study TASK")


@app.command()
def cohorts(
    remove: Annotated[str | None, typer.Option(metavar="COHORT", help="Forget this name; the files stay.")] = None,
    json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """List the cohorts that have been added, with their caps and ID columns."""
    service = site(home)
    if remove is not None:
        service.remove_cohort(remove)
    print_listing(service.cohorts(), as_json=json, empty="No cohorts yet. Add one with: rtfed client add COHORT PATH")


@app.command()
def receive(
    cohort: Annotated[str, typer.Argument(help="A folder that `rtfed client add` has named. It may be empty.")],
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="P", help="Such as 11112; 0 takes any free one.")],
    allow: Annotated[
        list[str], typer.Option(metavar="AET", help="A sender's AE title, or TITLE@ADDRESS. May be repeated.")
    ],
    bind: Annotated[str, typer.Option(metavar="ADDRESS", help="This machine's address to listen on.")] = LOOPBACK,
    model: Annotated[
        str | None, typer.Option("--model", metavar="MODEL", help="A signed-off name or a model file, to advise with.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="For the advice; by default in the home.")] = None,
    export: Annotated[
        list[str] | None, typer.Option(metavar="SYSTEMS", help="Objectives for eclipse, raystation or both.")
    ] = None,
    protocol: Annotated[str | None, typer.Option(metavar="P", help="In place of the model's own protocol.")] = None,
    group_reads: Annotated[bool, typer.Option("--group-reads", help="Let the group of DIR read the advice.")] = False,
    needs_ct: Annotated[bool, typer.Option("--needs-ct", help="Add nobody without their whole CT.")] = False,
    most_mb: Annotated[
        int, typer.Option(min=1, max=MOST_OBJECT_MB, metavar="MB", help="Refuse a larger object.")
    ] = MOST_OBJECT_MB,
    keep_free_mb: Annotated[
        int, typer.Option(min=0, metavar="MB", help="Refuse what would leave less free on the home's disk.")
    ] = KEEP_FREE_MB,
    home: HomeOption = None,
) -> None:
    """Take DICOM from the planning system into a cohort, and advise on each patient. It keeps running."""
    if model is None and (out or export or protocol or group_reads):
        raise InputError("--out, --export, --protocol and --group-reads are for the advice, which needs --model.")
    listening = Listening(port, tuple(map(Sender.parse, allow)), address_of(bind), most_mb, keep_free_mb, needs_ct)
    advising = None if model is None else Advising(model, out, formats_named(export or ()), protocol, group_reads)
    site(home).receive(cohort, listening, advising)


@app.command()
def waiting(
    cohort: Annotated[str | None, typer.Argument(help="By default all that have a receiver.")] = None,
    everyone: Annotated[bool, typer.Option("--all", help="Also those who wait for nothing.")] = False,
    accept: Annotated[str | None, typer.Option(metavar="PATIENT", help="Go on with what has come.")] = None,
    discard: Annotated[str | None, typer.Option(metavar="PATIENT", help="Delete what is held of them.")] = None,
    json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """List the received patients who wait, and what for."""
    service = site(home)
    if accept is not None or discard is not None:
        if cohort is None or None not in (accept, discard):
            raise InputError("Give a cohort and one decision, as in: rtfed client waiting COHORT --discard PATIENT")
        if accept is not None:
            service.accept_waiting(cohort, accept)
            print("Accepted. The receiver now adds the patient, if what has come can be read as a plan with its dose.")
        if discard is not None:
            service.discard_waiting(cohort, discard)
            print("Discarded. What studies read stays, and the rest can be sent again.")
        return
    patients = service.waiting(cohort, settled_too=everyone)
    if json or not patients:
        print_listing(patients, as_json=json, empty="Nobody has been received." if everyone else "Nobody is waiting.")
        return
    for patient in patients:
        place = "in" if patient.in_cohort else "not yet in"
        print(printable(f'{patient.id}: {place} the cohort "{patient.cohort}", last sent {patient.last_received}'))
        advice = ("No advice", patient.why_no_advice) if patient.why_no_advice else ("Advice", patient.advice)
        for label, text in (("Held", patient.held), ("Waits for", patient.waiting_for), advice):
            if text:
                print(printable(f"  {label}: {text}"))


@app.command()
def studies(json: JsonOption = False, home: HomeOption = None) -> None:
    """List the studies that this site has been offered."""
    empty = "No study has been offered. Offers arrive while `rtfed client` runs."
    print_listing(site(home).studies(), as_json=json, empty=empty)


@app.command()
def review(
    study: Annotated[str, typer.Argument(metavar="ID", help="An offer's first letters, a study file, or a task.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Where the page goes.")] = None,
    home: HomeOption = None,
) -> None:
    """Explain a study, and write a page for the data protection officer."""
    page, file = site(home).review(study, out)
    _print_review(page)
    print(f"\nThe page: {file}")


@app.command()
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
    print("", "This site's patients (for your eyes only)", sep="\n")
    print(*(f"  {line}" for line in proposal.patient_lines()), *(f"! {line}" for line in proposal.warnings()), sep="\n")
    print("", "What to expect, if every site has as many patients (for your eyes only)", sep="\n")
    for line in proposal.forecast:
        print(textwrap.indent(textwrap.fill(line, 108), "  "))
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


def _asks(question: str) -> bool:
    print(f"{question} [y/N] ", end="", flush=True)
    answer = sys.stdin.readline()
    if not answer:
        raise InputError("There is nobody to ask. Approve with --yes.")
    return answer.strip().lower() in ("y", "yes")


@app.command()
def reject(study: _Id, home: HomeOption = None) -> None:
    """Decline a study, or leave one that is running. What it has not used of the budget is returned."""
    site(home).reject(study)
    print("Rejected. Nothing more leaves this site for it.")


@app.command()
def results(
    study: _Id,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Copy the reports and the models there.")] = None,
    json: Annotated[bool, typer.Option("--json", help="Print every patient's residuals as JSON.")] = False,
    home: HomeOption = None,
) -> None:
    """Compare the shared model with this site's own, and show each patient's residuals and the outliers."""
    from rtfed.checking.remarks import some_of
    from rtfed_client.residuals import outliers_among

    found = site(home).results(study, out)
    if json:
        print_listing(found.residuals, as_json=True, empty="")
        return
    for arm, estimate in found.estimates.items():
        ends = (
            "too few patients for an interval" if isnan(estimate.low) else f"{estimate.low:.3g} to {estimate.high:.3g}"
        )
        print(f"{arm:<10} {found.metric} {estimate.value:.3g}  ({ends})")
    for arm in dict.fromkeys(residual.arm for residual in found.residuals):
        parts = []
        for label, held_out in (("held out", True), ("training", False)):
            outliers = outliers_among([one for one in found.residuals if one.held_out == held_out], arm)
            parts.append(printable(f"{label}: {some_of(sorted(outliers), 5) or 'none'}"))
        print(f"Outliers of {arm}, {'; '.join(parts)}")
    for arm, file in found.models.items():
        print(f"Model {arm}: {file}")
    if found.residuals_report:
        print(f"Residuals: {found.residuals_report}")
    print(f"Report: {found.report}")


@app.command("sign-off")
def sign_off(
    name: Annotated[str, typer.Argument(help="The name by which predict, plan and the receiver then take it.")],
    model: Annotated[Path, typer.Argument(help="A model file, such as one that `rtfed client results` names.")],
    by: _By,
    note: Annotated[str, typer.Option(metavar="TEXT", help="Further evidence, or what the model is fit for.")] = "",
    replace: Annotated[bool, typer.Option("--replace", help="Withdraw the model that has this name now.")] = False,
    home: HomeOption = None,
) -> None:
    """Sign a model off for use at this site, under a name."""
    entry = site(home).sign_off(name, model, by=by, note=note, replace=replace)
    print(entry.in_words, f"SHA-256: {entry.sha256}", textwrap.fill(entry.evidence, 110), sep="\n")
    print(f"Use it with: rtfed predict {name} PATH --out DIR")


@app.command()
def withdraw(
    name: str,
    by: _By,
    note: Annotated[str, typer.Option(metavar="TEXT", help="Why.")] = "",
    home: HomeOption = None,
) -> None:
    """Withdraw a model's sign-off. It stays on record."""
    site(home).withdraw(name, by=by, note=note)
    print(f'Withdrawn. No command takes "{name}" now, and a running receiver gives no more advice with it.')


@app.command()
def models(json: JsonOption = False, home: HomeOption = None) -> None:
    """List the models that are signed off, or were: by whom, when, and on what evidence."""
    entries = site(home).sign_offs()
    if json or not entries:
        print_listing(entries, as_json=json, empty="No model is signed off. See: rtfed client sign-off --help")
        return
    for entry in entries:
        print(f'{entry.id}: task {entry.task}, arm "{entry.arm}", signed off by {entry.by} at {entry.time}')
        withdrawal = entry.withdrawal and f"WITHDRAWN {entry.withdrawal}"
        for text in filter(None, (f"SHA-256 {entry.sha256}", entry.evidence, entry.note, withdrawal)):
            print(textwrap.indent(textwrap.fill(text, 108), "  "))


@app.command()
def exclude(patient: str, home: HomeOption = None) -> None:
    """Leave a patient out of all later releases, and erase this site's copies of them. It cannot be undone."""
    studies = site(home).exclude(patient)
    known = f"has been in {studies} studies" if studies else "has been in no study here, so check that it is right"
    print(f"Excluded from all later releases, and erased from all of rtfed's own copies. This ID {known}.")


@app.command()
def trust(
    fingerprint: Annotated[
        list[str], typer.Argument(help="Of a site or a whole roster, as its admins have confirmed it.")
    ],
    remove: Annotated[bool, typer.Option("--remove", help="Take the trust back.")] = False,
    home: HomeOption = None,
) -> None:
    """Pin other sites' keys, once for all studies. A study with less noise needs that."""
    names = ", ".join(site(home).set_pinned(fingerprint, pinned=not remove))
    print(f"{'Unpinned' if remove else 'Pinned'}: {names or 'No study offered so far has this fingerprint'}.")


@app.command()
def ledger(json: JsonOption = False, home: HomeOption = None) -> None:
    """Show what each study has cost, as a share of a patient's lifetime budget."""
    spending = site(home).spending()
    print_listing(spending.studies, as_json=json, empty="No study has been approved.")
    if json:
        return
    print(f"\nPatients in the ledger: {spending.patients}. Excluded: {spending.excluded}.")
    if spending.largest_share is not None:
        print(
            f"The most that a patient has spent is {spending.largest_share:.0%} of the lifetime budget"
            f" (epsilon {spending.lifetime_epsilon:g})."
        )
    if count := spending.without_guarantee:
        print(f"No lifetime guarantee is claimed for {count} patients, who were in a study without noise.")


@app.command()
def log(json: JsonOption = False, home: HomeOption = None) -> None:
    """Show every offer, decision, release and refusal."""
    print_listing(site(home).log(), as_json=json, empty="The log is empty.")


@app.command()
def doctor(json: JsonOption = False, home: HomeOption = None) -> None:
    """Check the connection, the ledger, the policy, the disks, the cohorts and the receivers, and name any fault."""
    checks = site(home).examine()
    if json:
        print_listing(checks, as_json=True, empty="")
    else:
        for check in checks:
            print(printable(f"{'ok    ' if check.ok else 'FAILED'}  {check.id}: {check.detail}"))
    raise typer.Exit(0 if all(check.ok for check in checks) else 1)


@app.command()
def restored(home: HomeOption = None) -> None:
    """After putting back a backup: close the open studies, and charge what the backup lacks."""
    mended = site(home).mend_after_restore(on_closed=lambda count: print(f"Open studies closed: {count}.", flush=True))
    if fault := mended.unreachable:
        print(f"{fault} The client charges what is missing when it connects. Until then nothing can be approved.")
    print(f"Later studies charged in full: {mended.charged}.")
    print("Exclude again every patient who was excluded after the backup was made. Then start: rtfed client")
