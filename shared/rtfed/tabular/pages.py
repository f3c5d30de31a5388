"""What all parts of a table task's report need."""

import math

from rtfed.federation.task import M, Results, S
from rtfed.privacy.release import F
from rtfed.report.files import Cell
from rtfed.tabular.settings import EndpointSettings


def shown_arms(results: Results[S, F, M]) -> list[str]:
    """Those whose findings are given. The first is the study's own."""
    return [arm for arm in ("private", "federated") if arm in results.models] or [results.shown()[0]]


def p_text(p: float) -> Cell:
    return None if math.isnan(p) else "< 0.001" if p < 0.001 else f"{p:.3f}"


def fitted_on(settings: EndpointSettings) -> str:
    return "all patients" if settings.final_fit else "the training patients"
