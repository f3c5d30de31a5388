"""`rtfed server`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rtfed.commands.options import ConsolePort, HomeOption, JsonOption, home_folder, home_group
from rtfed.listing import print_listing

if TYPE_CHECKING:
    from rtfed_server.service import CoordinatorService

app = home_group("The coordinator's server, and the sites that may connect to it.")

_Certificate = Annotated[Path | None, typer.Option(help="The institution's certificate and intermediates, as PEM.")]
_Key = Annotated[Path | None, typer.Option(help="Its private key, as PEM.")]


def coordinator(home: Path | None) -> "CoordinatorService":
    from rtfed_server.service import CoordinatorService

    return CoordinatorService(home_folder(home))


@app.command()
def init(
    host: Annotated[str, typer.Option(metavar="NAME", help="The name or address by which sites reach this machine.")],
    port: Annotated[int, typer.Option(min=1, max=65535, help="Hospital proxies often allow only 443.")] = 8443,
    certificate: _Certificate = None,
    key: _Key = None,
    ca: Annotated[Path | None, typer.Option(help="The authority behind it, unless it is a public one.")] = None,
    home: HomeOption = None,
) -> None:
    """Make the coordinator's keys and certificate, once."""
    service = coordinator(home)
    made = service.create(host, port, certificate=certificate, key=key, ca=ca)
    print(f"The coordinator of https://{made.address} is set up in {service.folder}.")
    print(f"Its fingerprint: {made.fingerprint}\nNext: rtfed server start")


@app.command()
def start(
    bind: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Listen on this address only.")] = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="If the sites' port is forwarded here.")] = None,
    home: HomeOption = None,
) -> None:
    """Serve the sites, until stopped."""
    coordinator(home).serve(bind, port)


@app.command()
def console(port: ConsolePort = 0, home: HomeOption = None) -> None:
    """Print the address of a page on this machine, from which a browser can do the everyday work. It keeps running."""
    from rtfed.console.serving import serve
    from rtfed_server.console.screens import CONSOLE
    from rtfed_server.origins import installed_tasks

    installed_tasks()  # They take seconds to load, for which no page should wait.
    serve(CONSOLE, coordinator(home).folder, port)


@app.command()
def invite(
    site: str,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The invitation. Hand it over like a password.")],
    days: Annotated[float, typer.Option(min=0, max=90, help="Until it expires.")] = 7,
    home: HomeOption = None,
) -> None:
    """Write a site's invitation, which works once."""
    invitation = coordinator(home).invite(site, out, days=days)
    print(f"{out} lets {site} join once, until {invitation.expires:%Y-%m-%d %H:%M} UTC: rtfed client join {out.name}")
    print(f"This coordinator's fingerprint: {invitation.coordinator.fingerprint}")


@app.command()
def sites(json: JsonOption = False, home: HomeOption = None) -> None:
    """List the sites that are invited, enrolled or revoked."""
    empty = "No sites yet. Invite one with: rtfed server invite SITE --out FILE"
    print_listing(coordinator(home).sites(), as_json=json, empty=empty)


@app.command()
def revoke(site: str, home: HomeOption = None) -> None:
    """Shut a site out at once, and void its invitation."""
    coordinator(home).revoke(site)
    print(f"{site} is revoked. A study that includes it cannot go on; end it with: rtfed study stop")


@app.command()
def restored(home: HomeOption = None) -> None:
    """After a restore on another machine, confirm that no site which was revoked is still listed as enrolled."""
    admitted = coordinator(home).confirm_restore()
    print(f"These sites may connect: {', '.join(admitted) or 'none'}.")
    print("Next: rtfed server start")


@app.command()
def renew(certificate: _Certificate = None, key: _Key = None, home: HomeOption = None) -> None:
    """Replace the certificate. The server keeps running, and the sites need do nothing."""
    expiry = coordinator(home).renew(certificate=certificate, key=key)
    print(f"The new certificate is valid until {expiry:%Y-%m-%d}.")
