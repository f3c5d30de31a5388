"""Decision curves (Vickers and Elkin 2006): the net benefit of treating those whose risk is at or above a threshold.

The x of each point is a threshold t. The net benefit is (true positives - false positives t / (1 - t)) / patients.
"""

OVER_NONE = "net_benefit/over treating none"
"""The name of the score that has the curve. Its own value is that at a threshold of 0: the share with the event."""
OVER_ALL = "net_benefit/over treating all"
"""Likewise for the model's net benefit less that of treating everyone, at the same thresholds."""


def treating_all(share_with_event: float, threshold: float) -> float:
    return (share_with_event - threshold) / (1 - threshold)
