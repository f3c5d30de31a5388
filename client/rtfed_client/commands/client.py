"""`rtfed client`: connecting a site, and looking after it."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rtfed.errors import InputError
from rtfed.homes import HomeOption, JsonOption, home_folder
from rtfed_client.commands import cohorts, decisions
from rtfed_client.commands.decisions import open_home

if TYPE_CHECKING:
    from rtfed_client.home import Route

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
        opened = open_home(context, home)
        from rtfed_client.serving import serve

        serve(opened)


@app.command()
def join(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="The invitation.")],
    proxy: _Proxy = None,
    ca_bundle: _Bundle = None,
    replace: Annotated[bool, typer.Option("--replace", help="Join again with new keys, and keep the ledger.")] = False,
    home: HomeOption = None,
) -> None:
    """Make this site's keys, and enrol with the coordinator."""
    from rtfed.wire.keys import fingerprint
    from rtfed_client import serving
    from rtfed_client.home import SiteHome

    new = SiteHome(home_folder(home, context))
    serving.join(new, file, _changed(new.route, proxy, ca_bundle), replace=replace)
    joined = SiteHome.open(new.folder).membership
    print(f"Joined {joined.coordinator.address} as {joined.name}. This site's state is in {new.folder}.")
    print(f"The coordinator's fingerprint: {fingerprint(joined.coordinator.key)}")
    print(f"This site's fingerprint:       {fingerprint(joined.keys.public_signing)}")
    print("Next: rtfed client add COHORT PATH")


@app.command()
def route(context: typer.Context, proxy: _Proxy = None, ca_bundle: _Bundle = None, home: HomeOption = None) -> None:
    """Save the proxy and its authority. The client takes them up when it next connects."""
    from contextlib import closing

    from rtfed_client.connection import Connection

    opened = open_home(context, home)
    opened.save_route(_changed(opened.route, proxy, ca_bundle))
    with closing(Connection(opened.membership, opened.route)) as connection:
        print(f"This site connects {connection.way}. Try it with: rtfed client doctor")


def _changed(route: "Route", proxy: str | None, ca_bundle: Path | None) -> "Route":
    from rtfed.wire.invitation import certificates_in
    from rtfed_client.connection import checked_proxy

    if proxy is not None:
        chosen = None if proxy == "system" else "" if proxy == "none" else checked_proxy(proxy)
        route = route.model_copy(update={"proxy": chosen})
    if ca_bundle is not None:
        route = route.model_copy(update={"authorities": certificates_in(ca_bundle.read_bytes(), ca_bundle)})
    return route


app.command()(cohorts.add)
app.command()(cohorts.cohorts)
for _command in (decisions.studies, decisions.review, decisions.approve, decisions.reject, decisions.results):
    app.command()(_command)


@app.command()
def exclude(context: typer.Context, patient: str, home: HomeOption = None) -> None:
    """Leave a patient out of all later releases, and erase this site's copies of them. It cannot be undone."""
    from rtfed_client import erasure

    studies = erasure.exclude(open_home(context, home), patient.strip())
    known = f"has been in {studies} studies" if studies else "has been in no study here, so check that it is right"
    print(f"Excluded from all later releases, and erased from the studies' copies and the cache. This ID {known}.")


@app.command()
def trust(
    context: typer.Context,
    fingerprint: Annotated[str, typer.Argument(help="A roster's, as every other site's admin has confirmed it.")],
    remove: Annotated[bool, typer.Option("--remove", help="Take the trust back.")] = False,
    home: HomeOption = None,
) -> None:
    """Pin a roster's keys, which a study with less noise needs."""
    opened, digits = open_home(context, home), re.sub(r"[\s:-]", "", fingerprint.lower())
    if not re.fullmatch("[0-9a-f]{40}", digits):
        raise InputError("A roster's fingerprint has 40 hexadecimal digits. It is shown by: rtfed client review ID")
    from rtfed_client.offers import all_offered

    with opened.pinning():
        if remove and digits not in opened.trusted:
            raise InputError("That roster is not pinned.")
        opened.ledger.note("", "unpinned" if remove else "pinned", f"roster {digits}")
        opened.save_trusted(opened.trusted - {digits} if remove else opened.trusted | {digits})
    rosters = [one.terms.roster for one in all_offered(opened) if one.terms.roster_fingerprint == digits]
    names = ", ".join(member.name for member in rosters[0]) if rosters else "No study offered so far has this roster"
    print(f"{'Unpinned' if remove else 'Pinned'}: {names}.")


@app.command()
def ledger(context: typer.Context, json: JsonOption = False, home: HomeOption = None) -> None:
    """Show what each study has cost, as a share of a patient's lifetime budget."""
    from rtfed.listing import print_listing
    from rtfed_client.accounts import budget_lines, ledger_rows

    opened = open_home(context, home)
    print_listing(ledger_rows(opened), as_json=json, empty="No study has been approved.")
    if not json:
        print(*budget_lines(opened), sep="\n")


@app.command()
def log(context: typer.Context, json: JsonOption = False, home: HomeOption = None) -> None:
    """Show every offer, decision, release and refusal."""
    from dataclasses import asdict

    from rtfed.listing import print_listing

    print_listing([*map(asdict, open_home(context, home).ledger.log())], as_json=json, empty="The log is empty.")


@app.command()
def doctor(context: typer.Context, json: JsonOption = False, home: HomeOption = None) -> None:
    """Check the connection, the ledger, the policy, the disk and the cohorts, and name what is wrong."""
    opened = open_home(context, home)
    from rtfed.listing import print_listing
    from rtfed.terminal import printable
    from rtfed_client.doctor import examine

    checks = examine(opened)
    if json:
        print_listing(checks, as_json=True, empty="")
    for check in () if json else checks:
        print(printable(f"{'ok    ' if check['ok'] else 'FAILED'}  {check['id']}: {check['detail']}"))
    raise typer.Exit(0 if all(check["ok"] for check in checks) else 1)


@app.command()
def restored(context: typer.Context, home: HomeOption = None) -> None:
    """After putting back a backup: close the open studies, and charge what the backup lacks."""
    from contextlib import closing

    from rtfed_client import backups
    from rtfed_client.connection import Connection, Unreachable

    opened = open_home(context, home)
    with opened.as_only_client():
        print(f"Open studies closed: {backups.close_open_studies(opened)}.", flush=True)
        try:
            with closing(Connection(opened.membership, opened.route)) as connection:
                receipts = backups.own_receipts(opened, connection.hello().receipts)
        except Unreachable as fault:
            charged = backups.charge_again(opened, ())
            print(f"{fault} The client charges what is missing when it connects. Until then nothing can be approved.")
        else:
            charged = backups.charge_again(opened, receipts)
            opened.restored_file.unlink()
    print(f"Later studies charged in full: {charged}.")
    print("Exclude again every patient who was excluded after the backup was made. Then start: rtfed client")
