"""The commands of a site. Each reads its options, calls the service, and prints."""

from pathlib import Path
from typing import TYPE_CHECKING

from rtfed.commands.options import home_folder

if TYPE_CHECKING:
    from rtfed_client.service import SiteService


def site(home: Path | None) -> "SiteService":
    from rtfed_client.service import SiteService

    return SiteService(home_folder(home))
