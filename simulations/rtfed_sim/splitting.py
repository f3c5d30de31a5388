"""Deals patients to sites, and to the training and held-out parts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rtfed.arrays import IntArray
from rtfed.errors import InputError
from rtfed.privacy.release import AnyPart, Aside, Part
from rtfed.studies.extraction import Case
from rtfed_sim.options import Split


@dataclass(frozen=True)
class Site:
    name: str
    training: Sequence[Case]
    held_out: Sequence[Case]
    """Its own, which no other site has."""
    scored: Sequence[Case]
    """Those on which its models are scored. For a dealt site these are all sites' held-out patients."""
    counted: Sequence[Case] = ()
    """Those who are left out, and whom the study counts."""

    @property
    def parts(self) -> dict[AnyPart, Sequence[Case]]:
        return {Part.TRAINING: self.training, Part.HELD_OUT: self.held_out, Aside.LEFT_OUT: self.counted}

    @property
    def features(self) -> dict[AnyPart, list[object]]:
        return {part: [case.features for case in cases] for part, cases in self.parts.items()}


def dealt_sites(
    training: Sequence[Case], held_out: Sequence[Case], count: int, split: Split, rng: np.random.Generator
) -> list[Site]:
    if count > len(training):
        raise InputError(f"{count} sites need at least {count} training patients, and there are {len(training)}.")
    trains, tests = _deal(training, count, split, rng), _deal(held_out, count, split, rng)
    return [Site(f"site-{n}", *parts, held_out) for n, parts in enumerate(zip(trains, tests, strict=True), 1)]


def real_sites(training: Sequence[Case], held_out: Sequence[Case], centres: Mapping[str, str]) -> list[Site]:
    """`centres` is by patient. Each centre's models are scored on its own held-out patients."""
    sites = []
    for name in sorted(set(centres.values())):
        trained, held = ([case for case in cases if centres[case.id] == name] for cases in (training, held_out))
        sites.append(Site(name, trained, held, held))
    return sites


def with_counted(sites: Sequence[Site], counted: Sequence[Case], centres: Mapping[str, str]) -> list[Site]:
    """Each goes to their own centre if there are `centres`, and else to the sites in turn."""
    if centres:
        return [replace(site, counted=[one for one in counted if centres.get(one.id) == site.name]) for site in sites]
    return [replace(site, counted=counted[number :: len(sites)]) for number, site in enumerate(sites)]


def partitions(
    cases: Sequence[Case], centres: Mapping[str, str], folds: int | None, share: float, rng: np.random.Generator
) -> list[tuple[list[Case], list[Case]]]:
    """The training and held-out patients of each fold, or once with this `share` held out. `centres` stratify them."""
    order = rng.permutation(len(cases))
    if centres:
        order = order[np.argsort([centres[cases[i].id] for i in order], kind="stable")]
    if folds:
        held_out = [order[fold::folds] for fold in range(folds)] if centres else np.array_split(order, folds)
        return [_apart(cases, held) for held in held_out]
    count = round(share * len(cases))
    if not 0 < count < len(cases):
        raise InputError(
            f"Holding out {share:.0%} of {len(cases)} patients leaves none to train on or none to score."
            " Give more patients, --test-data or --folds."
        )
    places = (np.arange(count) + rng.random()) * len(cases) / count if centres else np.arange(count)
    return [_apart(cases, order[places.astype(int)])]


def _apart(cases: Sequence[Case], held: IntArray) -> tuple[list[Case], list[Case]]:
    rest = np.setdiff1d(np.arange(len(cases)), held)
    return [cases[i] for i in rest], [cases[i] for i in np.sort(held)]


def _deal(cases: Sequence[Case], count: int, split: Split, rng: np.random.Generator) -> list[list[Case]]:
    order = rng.permutation(len(cases))
    if split == Split.SKEWED:
        if any(case.traits.target_cc is None for case in cases):
            raise InputError("--split skewed sorts patients by their targets' volume, and not all have targets.")
        order = np.argsort([case.traits.target_cc or 0 for case in cases], kind="stable")
    if split == Split.UNEVEN and len(cases) >= count:
        weights = np.geomspace(1, 4, count)
        # One patient each first, so that no site is empty.
        ends = np.arange(1, count + 1) + np.rint((len(cases) - count) * weights.cumsum() / weights.sum()).astype(int)
        hands = np.split(order, ends[:-1])
    else:
        hands = np.array_split(order, count)
    return [[cases[i] for i in hand] for hand in hands]
