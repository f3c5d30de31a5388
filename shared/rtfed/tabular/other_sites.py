"""A federation without one of its sites.

The total of all but one site, beside the total of all, gives that site's own. So these sums are asked for by site, and
the approval says so.
"""

from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from rtfed.federation.protocol import Sites, Total
from rtfed.privacy.release import Release
from rtfed.scores.groups import pooled


def by_site(release: Release[Any], *, times: int = 1) -> Release[Any]:
    return replace(release, by_site=True, calls=release.calls * times)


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
