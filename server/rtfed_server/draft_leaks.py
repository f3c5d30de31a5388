"""The columns of a drafted study that give its outcome away, by their names or by their values."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.stats import fisher_exact, spearmanr

from rtfed.schema.columns import Column
from rtfed.schema.patient import Value
from rtfed.scores.delong import placements
from rtfed_server.draft_endpoint import Endpoint

FEWEST_EACH = 10
"""Patients with the event and without it, before values are judged."""
LEAKING_AUC = 0.95
LEAKING_CORRELATION = 0.9
_AFTERWARDS = re.compile(
    r"dead|death|deceased|surviv|alive|vital_stat|censor|follow|recur|relapse|progress|salvage|toxicit|radionecrosis"
    r"|locoregional|(time|days|weeks|months|years)_(\w+_)?(to|until)_(?!rt|start|end|treat|surg|radio|pet|ct|mr)"
    r"|(?<![a-z])(?<!5)(?<!5_)(died|os|fu|pfs|dfs|rfs|efs|dss|tox|events?|outcome|cens|response)(?![a-z])"
    r"|^(date_)?(status|time|local|regional|distant)$|(2nd|second)_(ca|primary|malig)|last_(contact|seen|visit)"
)
_BEFOREHAND = re.compile(r"(?<![a-z])(baseline|pre|prior|previous|history)(?![a-z])|at_diagnosis")


def leaks(endpoint: Endpoint) -> dict[str, str]:
    """By column, why it is no predictor."""
    found = {}
    for name, column in endpoint.columns.items():
        if not column.outcome and (reason := next(_reasons(name, column, endpoint), None)):
            found[name] = reason
    return found


def _reasons(name: str, column: Column, endpoint: Endpoint) -> Iterator[str]:
    values = endpoint.values[name]
    for event, happened in endpoint.events.items():
        known = [(value, flag) for value, flag in zip(values, happened, strict=True) if flag is not None]
        if _marks([value is None for value, _ in known], [flag for _, flag in known]):
            yield f"whether it has a value tells {event}"
        given = [(value, flag) for value, flag in known if value is not None]
        if column.type != "date" and _tells([value for value, _ in given], [flag for _, flag in given], column):
            yield f"it alone tells {event} almost without error"
    for time in endpoint.times if column.type == "number" else ():
        pairs = np.array([pair for pair in zip(values, endpoint.values[time], strict=True) if None not in pair])
        is_judged = len(pairs) >= 3 * FEWEST_EACH and np.ptp(pairs, axis=0).all()
        if is_judged and abs(spearmanr(pairs[:, 0], pairs[:, 1]).statistic) >= LEAKING_CORRELATION:
            yield f"it is nearly the same as {time}"
    names_the_event = any(f"_{event}_" in f"_{name}_" for event in endpoint.events if event != "status")
    if (names_the_event or _AFTERWARDS.search(name)) and not _BEFOREHAND.search(name):
        yield "its name says that it is known only afterwards"


def _marks(marked: Sequence[bool], events: Sequence[bool]) -> bool:
    """Whether a mark, or its absence, is borne by most of one group of patients and by hardly any of the other."""
    counts = Counter(zip(marked, events, strict=True))
    if min(events.count(True), events.count(False)) < FEWEST_EACH:
        return False
    for mark in (True, False):
        fewer, more = sorted(counts[mark, event] / events.count(event) for event in (True, False))
        if fewer <= 0.01 and more >= 0.5:
            table = np.array([[counts[m, event] for event in (True, False)] for m in (True, False)])
            return bool(fisher_exact(table).pvalue < 1e-4)
    return False


def _tells(values: Sequence[Value], events: Sequence[bool], column: Column) -> bool:
    if min(events.count(True), events.count(False)) < FEWEST_EACH:
        return False
    risks = values
    if column.type == "category":  # Each level's share of events, which rare levels cannot make perfect.
        patients, with_event = Counter(values), Counter(x for x, event in zip(values, events, strict=True) if event)
        overall = events.count(True) / len(events)
        risks = [with_event[value] / patients[value] if patients[value] > 2 else overall for value in values]
    auc = float(placements(np.array(risks, float), np.array(events))[0].mean())
    return max(auc, 1 - auc) >= LEAKING_AUC
