"""A federation without one of its sites, and that site by itself.

The total of all but one site, beside the total of all, gives that site's own. So these sums are asked for by site, and
the approval says so.
"""

from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from rtfed.federation.protocol import Sites, Total
from rtfed.privacy.release import EVERYONE, Release
from rtfed.scores.groups import pooled


def by_site(release: Release[Any], *, times: int = 1) -> Release[Any]:
    return replace(release, by_site=True, calls=release.calls * times)


def on_everyone(release: Release[Any]) -> Release[Any]:
    return replace(release, parts=EVERYONE)


class OneSite:
    """All of its patients count as held out. The other sites are asked too, and their sums are dropped."""

    def __init__(self, federation: Sites, site: str) -> None:
        self.rng = federation.rng
        self._federation = federation
        self._site = site

    def sum(self, release: Release[Any], parameters: ArrayLike = ()) -> Total:
        return self._federation.sum_by_site(by_site(on_everyone(release)), parameters)[self._site]

    def sum_by_site(self, release: Release[Any], parameters: ArrayLike = ()) -> dict[str, Total]:
        return {self._site: self.sum(release, parameters)}


class OtherSites:
    def __init__(self, federation: Sites, left_out: str) -> None:
        self.rng = federation.rng
        self._federation = federation
        self._left_out = left_out

    def sum(self, release: Release[Any], parameters: ArrayLike = ()) -> Total:
        return pooled(self.sum_by_site(release, parameters).values())

    def sum_by_site(self, release: Release[Any], parameters: ArrayLike = ()) -> dict[str, Total]:
        totals = self._federation.sum_by_site(by_site(release), parameters)
        return {site: total for site, total in totals.items() if site != self._left_out}
