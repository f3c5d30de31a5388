"""`rtfed client`: connecting a site, and looking after it."""

from pathlib import Path
from typing import Annotated

import typer

from rtfed.commands.options import HomeOption, JsonOption
from rtfed.listing import print_listing
from rtfed.terminal import printable
from rtfed_client.commands import decisions, site

app = typer.Typer()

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
    joined = service.join(file, proxy=proxy, ca_bundle=ca_bundle, replace=replace)
    print(f"Joined {joined.coordinator.address} as {joined.name}. This site's state is in {service.folder}.")
    print(f"The coordinator's fingerprint: {joined.coordinator.fingerprint}")
    print(f"This site's fingerprint:       {joined.member.fingerprint}")
    print("Next: rtfed client add COHORT PATH")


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
    added, earlier, count = addition.cohort, addition.earlier, addition.patients
    before = f", in place of {earlier.path}" if earlier and earlier.path != added.path else ""
    print(printable(f'The cohort "{cohort}" is {added.path}{before}.'))
    print(f"Layout: {added.layout or 'settled at its first use'}. Patients: {count:,} now, and at most {added.cap:,}.")
    print(added.reading())
    if earlier and earlier.table and added.table and earlier.table.id_columns != added.table.id_columns:
        column = earlier.table.id_columns[0]
        print(printable(f'The ID column was "{column}". Budgets and exclusions hold only for IDs that stay the same.'))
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


for _command in (decisions.studies, decisions.review, decisions.approve, decisions.reject, decisions.results):
    app.command()(_command)


@app.command()
def exclude(patient: str, home: HomeOption = None) -> None:
    """Leave a patient out of all later releases, and erase this site's copies of them. It cannot be undone."""
    studies = site(home).exclude(patient)
    known = f"has been in {studies} studies" if studies else "has been in no study here, so check that it is right"
    print(f"Excluded from all later releases, and erased from the studies' copies and the cache. This ID {known}.")


@app.command()
def trust(
    fingerprint: Annotated[str, typer.Argument(help="A roster's, as every other site's admin has confirmed it.")],
    remove: Annotated[bool, typer.Option("--remove", help="Take the trust back.")] = False,
    home: HomeOption = None,
) -> None:
    """Pin a roster's keys, which a study with less noise needs."""
    names = ", ".join(site(home).set_pinned(fingerprint, pinned=not remove))
    print(f"{'Unpinned' if remove else 'Pinned'}: {names or 'No study offered so far has this roster'}.")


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
    """Check the connection, the ledger, the policy, the disk and the cohorts, and name what is wrong."""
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
