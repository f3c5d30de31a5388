"""What one caller can make the public port do."""

import asyncio
import time
from collections import Counter, OrderedDict
from typing import ClassVar

from uvicorn.protocols.http.h11_impl import H11Protocol

FIRST_REQUEST_SECONDS = 10.0
CONNECTIONS_PER_ADDRESS = 600
"""Two for each site of the largest consortium, which a simulation has on one address."""
_MOST_CALLERS = 10_000


class Rate:
    """A token bucket for each caller."""

    def __init__(self, *, per_second: float, burst: int) -> None:
        self._per_second = per_second
        self._burst = burst
        self._buckets: OrderedDict[str, tuple[float, float]] = OrderedDict()

    def allows(self, caller: str) -> bool:
        now = time.monotonic()
        tokens, then = self._buckets.pop(caller, (self._burst, now))
        tokens = min(tokens + (now - then) * self._per_second, self._burst)
        self._buckets[caller] = (tokens - 1 if tokens >= 1 else tokens), now
        if len(self._buckets) > _MOST_CALLERS:
            self._buckets.popitem(last=False)
        return tokens >= 1


class GuardedConnection(H11Protocol):
    """Ends a connection that sends no request in time, or is one too many from its address."""

    _open: ClassVar[Counter[str]] = Counter()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._address = self.client[0] if self.client else ""
        self._open[self._address] += 1
        self._deadline = self.loop.call_later(FIRST_REQUEST_SECONDS, self._end_if_silent)
        if self._open[self._address] > CONNECTIONS_PER_ADDRESS:
            transport.abort()

    def _end_if_silent(self) -> None:
        if not self.cycle:
            self.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        self._open[self._address] -= 1
        if not self._open[self._address]:
            del self._open[self._address]
        super().connection_lost(exc)
