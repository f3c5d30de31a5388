"""Deals patients to sites, and to the training and held-out parts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rtfed.arrays import IntArray
from rtfed.errors import InputError
from rtfed.privacy.release import Part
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

    @property
    def parts(self) -> dict[Part, Sequence[Case]]:
        return {Part.TRAINING: self.training, Part.HELD_OUT: self.held_out}

    @property
    def features(self) -> dict[Part, list[object]]:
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
    parts: dict[str, tuple[list[Case], list[Case]]] = {name: ([], []) for name in sorted(set(centres.values()))}
    for part, cases in enumerate((training, held_out)):
        for case in cases:
            parts[centres[case.id]][part].append(case)
    return [Site(name, trained, held, held) for name, (trained, held) in parts.items()]


def within_centres(
    cases: Sequence[Case], centres: Mapping[str, str], folds: int | None, share: float, rng: np.random.Generator
) -> list[tuple[list[Case], list[Case]]]:
    """Folds or, without them, one held-out part, which take evenly from every centre."""
    shuffled = rng.permutation(len(cases))
    order = shuffled[np.argsort([centres[cases[i].id] for i in shuffled], kind="stable")]
    if folds:
        return [_apart(cases, order[fold::folds]) for fold in range(folds)]
    held = _held_count(len(cases), share)
    return [_apart(cases, order[((np.arange(held) + rng.random()) * len(cases) / held).astype(int)])]


def hold_out(cases: Sequence[Case], share: float, rng: np.random.Generator) -> tuple[list[Case], list[Case]]:
    return _apart(cases, rng.permutation(len(cases))[: _held_count(len(cases), share)])


def _held_count(patients: int, share: float) -> int:
    held = round(share * patients)
    if not 0 < held < patients:
        raise InputError(
            f"Holding out {share:.0%} of {patients} patients leaves none to train on or none to score."
            " Give more patients, --test-data or --folds."
        )
    return held


def folds_of(cases: Sequence[Case], count: int, rng: np.random.Generator) -> list[tuple[list[Case], list[Case]]]:
    return [_apart(cases, held) for held in np.array_split(rng.permutation(len(cases)), count)]


def _apart(cases: Sequence[Case], held: IntArray) -> tuple[list[Case], list[Case]]:
    rest = np.setdiff1d(np.arange(len(cases)), held)
    return [cases[i] for i in rest], [cases[i] for i in np.sort(held)]


def _deal(cases: Sequence[Case], count: int, split: Split, rng: np.random.Generator) -> list[list[Case]]:
    order = rng.permutation(len(cases))
    if split is Split.SKEWED:
        if any(case.traits.target_cc is None for case in cases):
            raise InputError("--split skewed sorts patients by their targets' volume, and not all have targets.")
        order = np.argsort([case.traits.target_cc or 0 for case in cases], kind="stable")
    if split is Split.UNEVEN and len(cases) >= count:
        weights = np.geomspace(1, 4, count)
        # One patient each first, so that no site is empty.
        ends = np.arange(1, count + 1) + np.rint((len(cases) - count) * weights.cumsum() / weights.sum()).astype(int)
        hands = np.split(order, ends[:-1])
    else:
        hands = np.array_split(order, count)
    return [[cases[i] for i in hand] for hand in hands]
