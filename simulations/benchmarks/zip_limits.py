"""`rtfed dvh` on zips that unpack past the limits: CPU time and peak memory of the whole command. POSIX only.

Usage: python simulations/benchmarks/zip_limits.py
"""

import io
import multiprocessing
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import IO


def zeros(target: IO[bytes], files: int, megabytes: int) -> None:
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for number in range(files):
            with archive.open(f"{number}.dcm", "w") as member:
                for _ in range(megabytes):
                    member.write(bytes(1 << 20))


def nested(target: IO[bytes], files: int, megabytes: int) -> None:
    zeros(inner := io.BytesIO(), files, megabytes)
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for number in range(20):
            archive.writestr(f"{number}.zip", inner.getvalue())


KINDS = {
    "one file of 1,100 MB": (zeros, 1, 1100),
    "six files of 100 MB of zeros": (zeros, 6, 100),
    "70,000 files": (zeros, 70_000, 0),
    "300,000 files": (zeros, 300_000, 0),
    "20 zips of 200 MB of zeros": (nested, 1, 200),
    "20 zips of 10,000 files": (nested, 10_000, 0),
}


def write(kind: str, path: Path) -> None:
    pack, files, megabytes = KINDS[kind]
    with path.open("wb") as target:
        pack(target, files, megabytes)


if __name__ == "__main__":
    for name in KINDS:
        with tempfile.TemporaryDirectory() as scratch:
            # In a process of its own, since a child's peak memory starts from its parent's.
            writer = multiprocessing.Process(target=write, args=(name, Path(scratch, "patient.zip")))
            writer.start()
            writer.join()
            command = subprocess.Popen([sys.executable, "-m", "rtfed", "dvh", scratch], stderr=subprocess.PIPE)
            said = command.stderr.read().decode() if command.stderr else ""
            usage = os.wait4(command.pid, 0)[2]
        verdict = "refused" if "past the limit" in said else f"NOT REFUSED: {said[:200]}"
        print(f"{name}: {verdict}, {usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss / 1024:.0f} MB")
