"""Pins the keys of a roster that the sites' admins have compared, which a study with less noise needs."""

import re

from rtfed.errors import InputError
from rtfed_client.home import SiteHome
from rtfed_client.offers import all_offered


def set_pinned(home: SiteHome, fingerprint: str, *, pinned: bool) -> list[str]:
    """Returns the names in the roster, if a study has been offered with it."""
    digits = re.sub(r"[\s:-]", "", fingerprint.lower())
    if not re.fullmatch("[0-9a-f]{40}", digits):
        raise InputError("A roster's fingerprint has 40 hexadecimal digits. It is shown by: rtfed client review ID")
    with home.pinning():
        if not pinned and digits not in home.trusted:
            raise InputError("That roster is not pinned.")
        home.ledger.note("", "pinned" if pinned else "unpinned", f"roster {digits}")
        home.save_trusted(home.trusted | {digits} if pinned else home.trusted - {digits})
    rosters = (offered.terms.roster for offered in all_offered(home) if offered.terms.roster_fingerprint == digits)
    return [member.name for member in next(rosters, ())]
