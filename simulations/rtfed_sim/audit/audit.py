"""The audit of one study, on its task's generated patients."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from rtfed.errors import InputError
from rtfed.events import say
from rtfed.federation.task import AnyTask, Fitted
from rtfed.privacy.release import ALL_PARTS, LEFT_OUT, Reason
from rtfed.schema.scores import Estimate, around
from rtfed.schema.study import Study
from rtfed.scores.delong import placements
from rtfed.studies.bootstrap import Reweighted
from rtfed.studies.extraction import Case, extract
from rtfed.studies.registry import budget_of, changed, load_task, settings_of
from rtfed_sim.arms import fit_together
from rtfed_sim.audit.trials import Finding, audit_part
from rtfed_sim.options import Split
from rtfed_sim.splitting import dealt_sites

_CANDIDATES = 8
_FEWEST_SITES = 3


@dataclass(frozen=True)
class Audit:
    promised_epsilon: float
    findings: Sequence[Finding]
    membership: Mapping[str, Estimate | None]
    """By arm."""

    @property
    def broken(self) -> bool:
        return any(finding.epsilon_at_least > self.promised_epsilon for finding in self.findings)


def run_audit(study: Study, *, trials: int, patients: int) -> Audit:
    study = study.among(len(study.sites) or _FEWEST_SITES)
    budget = budget_of(study)
    promised = budget.epsilon_if_peers_collude()
    if not math.isfinite(promised):
        raise InputError('The study has privacy = "none", so there is no guarantee to test.')
    task, settings = load_task(study.task), settings_of(study)
    records = task.demo(settings, 0)
    chosen = np.random.default_rng(0).permutation(len(records))[:patients]
    cases = extract(task, settings, [records[index] for index in chosen]).cases
    candidates = [case.features for case in cases[:_CANDIDATES]]
    reasons = [Reason(np.array(index)) for index in (0, 1)]
    with threadpool_limits(1, user_api="blas"):
        findings = [
            audit_part(study, budget, part, reasons if part in LEFT_OUT else candidates, trials=trials)
            for part in ALL_PARTS
        ]
        return Audit(promised, [found for found in findings if found], _membership(study, cases))


def _membership(study: Study, cases: Sequence[Case]) -> dict[str, Estimate | None]:
    """Two fifths of the patients train the models, two fifths do not, and the rest are the reference."""
    if load_task(study.task).describes:
        return {}
    members, others, reference = (cases[start::5] for start in (0, 2, 4))
    members, others = [*members, *cases[1::5]], [*others, *cases[3::5]]
    sites = dealt_sites(members, [], max(study.honest_sites, _FEWEST_SITES), Split.EVEN, np.random.default_rng(0))
    groups = [[case.features for case in group] for group in (members, others, reference)]
    results = {}
    for arm, privacy in (("federated", "none"), ("private", "private")):
        say(f"Guessing membership from the {arm} model")
        fitted = fit_together(changed(study, privacy=privacy), sites, seed=0)
        results[arm] = guessing_auc(load_task(study.task), fitted, *groups)
    return results


def guessing_auc(
    task: AnyTask, fitted: Fitted[Any, Any], members: Sequence[Any], others: Sequence[Any], reference: Sequence[Any]
) -> Estimate | None:
    """Ranks patients by how much each improves the reference patients' score, as members tend to. 0.5 is chance."""
    sign = 1 if task.metric(fitted.settings).higher_is_better else -1

    def merits(patients: Sequence[Any]) -> list[float]:
        """Each draw has all the reference patients, and one of these."""
        count = len(patients)
        counted = [*((features, np.ones(count)) for features in reference), *zip(patients, np.eye(count), strict=True)]
        scores = Reweighted(counted, count).metric_in(range(count), task, fitted)
        return [sign * score.value for score in scores if score]

    inside, outside = merits(members), merits(others)
    if not inside or not outside:
        return None
    is_member = np.arange(len(inside) + len(outside)) < len(inside)
    auc = float(placements(np.array(inside + outside), is_member)[0].mean())
    return around(auc, float(np.sqrt((len(is_member) + 1) / (12 * len(inside) * len(outside)))), 0, 1)
