"""`rtfed server`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rtfed.errors import InputError
from rtfed.homes import HomeOption, JsonOption, home_folder, home_group

if TYPE_CHECKING:
    from rtfed_server.home import ServerHome

app = home_group("The coordinator's server, and the sites that may connect to it.")

_Certificate = Annotated[Path | None, typer.Option(help="The institution's certificate and intermediates, as PEM.")]
_Key = Annotated[Path | None, typer.Option(help="Its private key, as PEM.")]


def open_home(context: typer.Context, home: Path | None) -> "ServerHome":
    from rtfed_server.home import ServerHome

    return ServerHome.open(home_folder(home, context))


def _reconciled(context: typer.Context, home: Path | None) -> "ServerHome":
    opened = open_home(context, home)
    opened.revocations.reconcile()
    return opened


def _own(certificate: Path | None, key: Path | None) -> bytes | None:
    from rtfed_server.certificates import institutions

    if bool(certificate) != bool(key):
        raise InputError("Give --certificate and --key together.")
    return institutions(certificate, key) if certificate and key else None


@app.command()
def init(
    context: typer.Context,
    host: Annotated[str, typer.Option(metavar="NAME", help="The name or address by which sites reach this machine.")],
    port: Annotated[int, typer.Option(min=1, max=65535, help="Hospital proxies often allow only 443.")] = 8443,
    certificate: _Certificate = None,
    key: _Key = None,
    ca: Annotated[Path | None, typer.Option(help="The authority behind it, unless it is a public one.")] = None,
    home: HomeOption = None,
) -> None:
    """Make the coordinator's keys and certificate, once."""
    from rtfed_server.home import ServerHome

    made = ServerHome.create(home_folder(home, context), host, port, _own(certificate, key), ca)
    print(f"The coordinator of https://{made.coordinator.address} is set up in {made.folder}.")
    print(f"Its fingerprint: {_fingerprint(made.coordinator.key)}\nNext: rtfed server start")


@app.command()
def start(
    context: typer.Context,
    bind: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Listen on this address only.")] = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="If the sites' port is forwarded here.")] = None,
    home: HomeOption = None,
) -> None:
    """Serve the sites, until stopped."""
    opened = open_home(context, home)
    from rtfed_server.serving import serve

    serve(opened, bind, port)


@app.command()
def invite(
    context: typer.Context,
    site: str,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The invitation. Hand it over like a password.")],
    days: Annotated[float, typer.Option(min=0, max=90, help="Until it expires.")] = 7,
    home: HomeOption = None,
) -> None:
    """Write a site's invitation, which works once."""
    invitation = _reconciled(context, home).invite(site, days, out)
    print(f"{out} lets {site} join once, until {invitation.expires:%Y-%m-%d %H:%M} UTC: rtfed client join {out.name}")
    print(f"This coordinator's fingerprint: {_fingerprint(invitation.coordinator.key)}")


@app.command()
def sites(context: typer.Context, json: JsonOption = False, home: HomeOption = None) -> None:
    """List the sites that are invited, enrolled or revoked."""
    from rtfed.listing import print_listing
    from rtfed_server.status import site_rows

    empty = "No sites yet. Invite one with: rtfed server invite SITE --out FILE"
    print_listing(site_rows(_reconciled(context, home)), as_json=json, empty=empty)


@app.command()
def revoke(context: typer.Context, site: str, home: HomeOption = None) -> None:
    """Shut a site out at once, and void its invitation."""
    _reconciled(context, home).revoke(site)
    print(f"{site} is revoked. A study that includes it cannot go on; end it with: rtfed study stop")


@app.command()
def restored(context: typer.Context, home: HomeOption = None) -> None:
    """After a restore on another machine, confirm that no site which was revoked is still listed as enrolled."""
    opened = open_home(context, home)
    opened.revocations.reconcile(vouched=True)
    admitted = [site.member.name for site in opened.roster.sites() if not site.revoked]
    print(f"These sites may connect: {', '.join([*admitted, *opened.roster.invitations()]) or 'none'}.")
    print("Next: rtfed server start")


@app.command()
def renew(context: typer.Context, certificate: _Certificate = None, key: _Key = None, home: HomeOption = None) -> None:
    """Replace the certificate. The server keeps running, and the sites need do nothing."""
    opened, own = open_home(context, home), _own(certificate, key)
    if own is None and not opened.issues_its_own():
        raise InputError("The certificate is the institution's. Give the new one with --certificate and --key.")
    opened.renew(own)
    print(f"The new certificate is valid until {opened.certificate_expiry():%Y-%m-%d}.")


def _fingerprint(key: str) -> str:
    from rtfed.wire.keys import fingerprint

    return fingerprint(key)
