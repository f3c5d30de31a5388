"""The other sites whose keys this site's admin has confirmed outside rtfed. A pin holds for all later studies."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rtfed.errors import InputError
from rtfed.locks import in_turn
from rtfed.wire.keys import fingerprint
from rtfed_client.home import SiteHome
from rtfed_client.offers import all_offered, pinned_digests


@dataclass(frozen=True)
class Pin:
    fingerprint: str
    of: str
    """The site or the roster's sites. It is empty until an offer has shown the fingerprint."""


@dataclass(frozen=True)
class Peers:
    pinned: list[Pin]
    unpinned: list[str]
    """The names under which an offer has shown keys that are not pinned."""


def peers(home: SiteHome) -> Peers:
    own, pinned = home.membership.member, pinned_digests(home)
    rosters = {offered.terms.roster_fingerprint: offered.terms.roster for offered in all_offered(home)}
    others = {site.digest: site.name for roster in rosters.values() for site in roster if site != own}
    names = others | {
        digits: f"The roster of {', '.join(site.name for site in roster)}" for digits, roster in rosters.items()
    }
    return Peers(
        sorted((Pin(fingerprint(digits), names.get(digits, "")) for digits in pinned), key=lambda pin: pin.of),
        sorted({name for digits, name in others.items() if digits not in pinned}),
    )


def set_pinned(home: SiteHome, fingerprints: Sequence[str], *, pinned: bool) -> list[str]:
    """Each fingerprint is a site's, or a roster's, which stands for its sites. Returns the names that are known."""
    given = {re.sub(r"[\s:-]", "", text.lower()) for text in fingerprints}
    if not all(re.fullmatch("[0-9a-f]{40}", digits) for digits in given):
        raise InputError("A fingerprint has 40 hexadecimal digits. Each site sees its own with: rtfed client doctor")
    if home.membership.member.digest in given:
        raise InputError("That is this site's own fingerprint. Tell it to the other admins, and pin theirs.")
    with in_turn(home.folder / "decisions.lock", "another `rtfed client trust`"):
        before = pinned_digests(home)
        if not pinned and not given <= before:
            raise InputError("That fingerprint is not pinned.")
        rosters = {offered.terms.roster_fingerprint: offered.terms.roster for offered in all_offered(home)}
        peers = {
            member
            for digits, roster in rosters.items()
            for member in roster
            if member != home.membership.member and (digits in given or member.digest in given)
        }
        changed = given | {member.digest for member in peers}
        if not pinned:  # Else a pinned roster would still vouch for the site.
            changed |= {digits for digits, roster in rosters.items() if peers.intersection(roster)}
        home.ledger.note("", "pinned" if pinned else "unpinned", ", ".join(sorted(given)))
        home.save_trusted(before | changed if pinned else before - changed)
    return sorted({member.name for member in peers})
