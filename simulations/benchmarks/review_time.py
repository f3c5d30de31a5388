"""Times whole `rtfed client review FILE` processes: the largest studies that a site accepts, and some past the limits.

Usage: OMP_NUM_THREADS=1 python simulations/benchmarks/review_time.py [WORD]

With WORD, only the studies whose name holds it. It needs a POSIX system, for a child's CPU time and peak memory.
"""

import os
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

from rtfed.schema.documents import MAX_DOCUMENT_BYTES, as_toml

Content = dict[str, Any]
LEVELS = [f"{number:x}" for number in range(200)]
DEFAULTS = {file.parent.name: file for file in sorted(Path(str(files("rtfed.tasks"))).glob("*/study.toml"))}
"""Read as files, since a child's peak memory starts at that of this process, and loading the tasks would raise it."""


def study(task: str, settings: Content, columns: Content | None = None, **more: Any) -> Content:
    """The task's default study, with these settings and further columns."""
    content = tomllib.loads(DEFAULTS[task].read_text(encoding="utf-8"))
    table = content.get("table", {})
    table = table | {"columns": table.get("columns", {}) | (columns or {})} | more.pop("table", {})
    return content | {"table": table, "settings": content.get("settings", {}) | settings, **more}


def numbers(count: int) -> Content:
    return {f"n{number}": {"type": "number", "range": [0, 1]} for number in range(count)}


def categories(count: int, **more: Any) -> Content:
    return {f"c{number}": {"type": "category", "levels": LEVELS, **more} for number in range(count)}


def models(count: int, learner: Content, *, folds: int = 3) -> Content:
    return {"models": [{"learners": [learner] * 12, "folds": folds}] * count}


def networks(rounds: int, sampling: float, **more: Any) -> Content:
    """Two networks that sample, which is the most that any task trains."""
    schedule = {"rounds": rounds, "steps": 1, "sampling": sampling}
    return study("pneumonitis", {"model": "small", "baselines": ["dose"], "small": {"schedule": schedule}}, **more)


def paper(steps: int, blocks: int = 2) -> Content:
    return study("pneumonitis", {"model": "paper", "paper": {"blocks": blocks, "schedule": {"steps": steps}}})


def unet(rounds: int) -> Content:
    schedule = {"rounds": rounds, "sampling": 0.001}
    return study("dose", {"model": "unet", "train_net": True, "net": schedule, "unet": schedule | {"width": 64}})


def studies() -> Iterator[tuple[str, Content]]:
    for task in DEFAULTS:
        yield f"{task}, default", study(task, {})
    forest = {"kind": "forest", "trees": 300, "depth": 8}
    yield "outcome, 10 models of 12 learners", study("outcome", models(10, {}))
    yield "outcome, 20 models of 12 learners", study("outcome", models(20, {}))
    everything = {"final_fit": True, "leave_one_site_out": 256}
    yield "outcome, 20 of 12 forests, 10 folds", study("outcome", models(20, forest, folds=10) | everything)
    yield "outcome, 20 of 12 learners, 280 inputs", study("outcome", models(20, {"kernel": "rbf"}), numbers(280))
    few = {"models": [{"predictors": ["n0"]}] * 20}
    yield "outcome, 98 columns of 200 levels", study("outcome", few, numbers(1) | categories(98))
    yield "outcome, 480 columns of 200 levels", study("outcome", few, numbers(1) | categories(480))
    again = {"models": [{"predictors": ["clinical"] * 990}] * 20}
    yield "outcome, 19,800 predictors", study("outcome", again, numbers(280))
    for count in (19_500, 60_000):
        codes = {f"{number:x}": LEVELS[-1] for number in range(count)}
        yield f"outcome, {count:,} codes", study("outcome", {}, categories(1, codes=codes))
    rule = {"column": "c0", "one_of": [LEVELS[-1]] * 19_500}
    yield "outcome, a rule of 19,500 levels", study("outcome", {}, categories(1), table={"eligible": [rule]})
    groups = {"type": "category", "group": "c0", "groups": {level: [level] for level in LEVELS}}
    grouped = numbers(1) | categories(1) | {f"g{number}": groups for number in range(32)}
    yield "outcome, 32 columns of 200 groups", study("outcome", few, grouped)
    first = {"type": "category", "levels": LEVELS, "first_of": list(categories(40))}
    merged = numbers(1) | categories(40, if_missing="keep") | {f"f{number}": first for number in range(48)}
    yield "outcome, 48 columns from the first of 40", study("outcome", few, merged)
    yield "outcome, 1 MB of headers", study("outcome", {}, categories(1, headers=["h " * 24] * 19_500))
    yield "outcome, 70,000 unknown keys", study("outcome", {f"k{number}": 1 for number in range(70_000)})
    hazards = {"models": [{"steps": 1000}] * 20, "intervals": 100, "final_fit": True}
    yield "survival, 20 models of 280 inputs", study("survival", hazards, numbers(280))
    regressions = {"models": [{"method": "svr"}] * 20, "final_fit": True}
    yield "survival, 20 SVRs, no noise", study("survival", regressions, numbers(280), privacy="none")
    yield "describe, 98 columns of 200 levels", study("describe", {}, categories(98))
    yield (
        "plan-review, 12 forests, 10 folds",
        study("plan_review", {"learners": [forest] * 12, "choose": True, "folds": 10}),
    )
    candidates = {"candidates": list(numbers(300)), "all_moments": True, "hidden": 60, "steps": 2000, "gan": True}
    yield "adaptation, 300 candidates", study("adaptation", candidates, numbers(300))
    yield "kbp, 100,000 rounds", study("kbp", {"model": "net", "net": {"rounds": 100_000, "sampling": 0.2}})
    yield "dose, two nets of 100,000 rounds", unet(100_000)
    yield "dose, 100,001 rounds", unet(100_001)
    yield "pneumonitis, two nets of 100,000 rounds", networks(100_000, 0.5)
    yield "pneumonitis, the same, rare samples, shared noise", networks(100_000, 0.001, honest_sites=256)
    yield "pneumonitis, 32 steps of the paper's net", paper(32)
    yield "pneumonitis, 33 steps of the paper's net", paper(33)
    yield "pneumonitis, 1,000 steps of a larger net", paper(1000, blocks=3)


def timed(name: str, folder: Path, *arguments: str) -> None:
    command = [sys.executable, "-m", "rtfed", *arguments]
    start = time.perf_counter()
    with (folder / "errors.txt").open("w+") as errors:
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        errors.seek(0)
        outcome = f"exit {process.returncode}: {' '.join(errors.read().split())[:150]}" if status else "accepted"
    cpu = usage.ru_utime + usage.ru_stime
    print(f"{name:52}{cpu:6.1f}{wall:7.1f}{usage.ru_maxrss / 1024:7.0f}  {outcome}", flush=True)


def main(word: str = "") -> None:
    print(f"{'':52}{'CPU s':>6}{'wall s':>7}{'MB':>7}")
    with tempfile.TemporaryDirectory() as temporary:
        timed("rtfed --help", Path(temporary), "--help")
        for number, (name, content) in enumerate(studies()):
            if word not in name:
                continue
            folder = Path(temporary, str(number))
            folder.mkdir()
            text = "".join(f"{key} = {as_toml(value)}\n" for key, value in content.items()).replace(" = ", "=")
            assert len(text) <= MAX_DOCUMENT_BYTES, name
            (folder / "study.toml").write_text(text, encoding="utf-8")
            timed(name, folder, "client", "review", "study.toml", "--home", "home")


if __name__ == "__main__":
    main(*sys.argv[1:])
