"""Whether a study is about this patient: its body site, its prescription, and a whole course's dose."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from rtfed.anatomy.names import unsided
from rtfed.anatomy.organs import BODY_SITES
from rtfed.arrays import FloatArray
from rtfed.schema.patient import Imaging, Structure, Unusable

PRESCRIPTION_TOLERANCE = 0.1
D10_OVER_PRESCRIPTION = 0.92, 1.6
"""Where a whole course puts D10% of the highest target, up to stereotactic plans. Poor coverage hardly moves it."""
_POINTS = 1000
_FURTHER_BY, _SLACK_MM = 1.5, 10.0


def suitable_targets(
    imaging: Imaging, organs: Sequence[str], prescriptions_gy: Sequence[float]
) -> tuple[Structure, ...]:
    """The patient's targets. Raises `Unusable` if a study of these organs and prescriptions is not about them."""
    _check_body_site(imaging, organs)
    if not (targets := imaging.targets):
        raise Unusable(
            "there is no target with a known prescription. Give one in structures.toml, "
            'or to predict with --target "NAME=GY".'
        )
    highest_gy = max(target.prescription_gy or 0.0 for target in targets)
    if not any(abs(highest_gy / gy - 1) <= PRESCRIPTION_TOLERANCE for gy in prescriptions_gy):
        known = ", ".join(f"{gy:g}" for gy in prescriptions_gy)
        part = " It may be a boost, or one phase of a course." if highest_gy < min(prescriptions_gy) else ""
        raise Unusable(f"the highest prescription is {highest_gy:g} Gy, far from the study's {known} Gy.{part}")
    _check_whole_course(imaging, [target for target in targets if target.prescription_gy == highest_gy], highest_gy)
    return targets


def _check_body_site(imaging: Imaging, organs: Sequence[str]) -> None:
    """A lung patient has a cord and an oesophagus too, so what counts is whose organs surround the targets."""
    study_sites = dict.fromkeys(site for organ in organs if (site := _site_of(organ)))
    by_site = defaultdict(list)
    for structure in imaging.structures:
        if site := _site_of(structure.standard_name):
            by_site[site].append(structure)
    if not study_sites or by_site.keys() <= study_sites.keys():
        return
    if targets := [structure for structure in imaging.structures if structure.prescription_gy]:
        points_mm = _points_mm(imaging, targets)
        trees = {site: KDTree(_points_mm(imaging, structures)) for site, structures in by_site.items()}
        away_mm = {site: float(np.mean(tree.query(points_mm)[0])) for site, tree in trees.items()}
        found = min(away_mm, key=away_mm.__getitem__)
        if any(away_mm.get(site, np.inf) <= _FURTHER_BY * away_mm[found] + _SLACK_MM for site in study_sites):
            return
    elif by_site.keys() & study_sites.keys():
        return
    else:
        found = max(by_site, key=lambda site: len(by_site[site]))
    names = ", ".join(f'"{structure.name}"' for structure in by_site[found][:4])
    raise Unusable(
        f"this is another body site: the {'organs around the targets' if targets else 'contoured organs'} are of the "
        f"{found} ({names}), and the study is about the {' and the '.join(study_sites)} ({', '.join(organs)})."
    )


def _site_of(standard_name: str | None) -> str | None:
    return BODY_SITES.get(unsided(standard_name or ""))


def _points_mm(imaging: Imaging, structures: Sequence[Structure]) -> FloatArray:
    each = [structure.region.voxels(imaging.grid) for structure in structures]
    voxels = np.concatenate(each)
    return imaging.grid.voxels_to_mm(np.random.default_rng(0).choice(voxels, _POINTS * len(each)))


def _check_whole_course(imaging: Imaging, highest: Sequence[Structure], prescribed_gy: float) -> None:
    if imaging.dose is None:
        return
    target = max(highest, key=lambda target: len(target.region.voxels(imaging.grid)))
    d10_gy = float(target.region.dvh(imaging.dose).dose_at_percent_gy(10))
    least_gy, most_gy = np.multiply(D10_OVER_PRESCRIPTION, prescribed_gy)
    if np.isnan(d10_gy):
        raise Unusable(f'the dose grid does not reach "{target.name}", so the dose is not of this target\'s plan.')
    if not least_gy <= d10_gy <= most_gy:
        cause = "a boost, or one phase of the course" if d10_gy < least_gy else "that of another prescription"
        raise Unusable(
            f'D10% of "{target.name}" is {d10_gy:.1f} Gy of the {prescribed_gy:g} Gy prescribed, so the '
            f"dose looks like {cause}. Export the whole course's dose, or correct the prescription."
        )
