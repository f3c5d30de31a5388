"""A study's long work, in a process of its own.

Threads would not do for two studies at once. A task seeds torch's one generator to build a network, and limits the
threads of the whole process to fit, so one study could change another's weights. The process ends with its parent, in
whatever way that ends, which leaves the study paused.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, TypeVar

from rtfed.errors import RtfedError, as_mistake
from rtfed.events import say
from rtfed.terminal import plain_output
from rtfed_server.service import CoordinatorService

T = TypeVar("T")

Work = Literal["run", "stop", "results", "checkpoint"]

_PULSE_SECONDS = 0.3


def run_apart(work: Work, home: Path, study: str, *arguments: str | Path) -> None:
    """Waits for the work, says what it says, and raises its error."""
    command = [sys.executable, "-P", "-m", __name__, work, home, study, *arguments]
    fault = ""
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, start_new_session=True) as process:
        assert process.stdout
        for kind, text in map(json.loads, process.stdout):
            if kind == "note":
                say(text)
            elif kind == "error":
                fault = text
    if process.returncode:
        cut_off = "The work was cut off, perhaps for lack of memory. Nothing is lost, so try again."
        raise RtfedError(fault or f"{cut_off} The window in which the console was started may show the cause.")


class _ToParent:
    """A sink. What a library prints goes to standard error, so that the pipe carries nothing else."""

    def __init__(self) -> None:
        self._pipe, self._turn = os.fdopen(os.dup(1), "w"), threading.Lock()
        os.dup2(2, 1)
        threading.Thread(target=self._pulse, daemon=True).start()

    def tell(self, kind: Literal["note", "error", "pulse"], text: str = "") -> None:
        try:
            with self._turn:
                print(json.dumps([kind, text]), file=self._pipe, flush=True)
        except OSError:  # The parent has ended. A journal is made to be cut off at any moment.
            os._exit(1)

    def note(self, text: str) -> None:
        self.tell("note", text)

    def progress(self, items: Iterable[T], description: str, total: int) -> Iterator[T]:
        self.note(description)
        yield from items

    def _pulse(self) -> None:
        while True:
            self.tell("pulse")
            time.sleep(_PULSE_SECONDS)


def _do(service: CoordinatorService, work: str, study: str, *arguments: str) -> None:
    if work == "run":
        service.resume_study(study)
    elif work == "checkpoint":
        service.write_checkpoint(study, Path(*arguments))
    elif work == "results":
        service.keep_results(study)
    elif (stopped := service.stop_study(study)).has_results:
        service.write_results_in_place(stopped)


def _main(work: str, home: str, study: str, *arguments: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Windows, the parent's Ctrl-C comes here too.
    parent = _ToParent()
    try:
        with plain_output():
            _do(CoordinatorService(Path(home), parent), work, study, *arguments)
    except (RtfedError, OSError) as error:
        parent.tell("error", str(as_mistake(error) if isinstance(error, OSError) else error))
        sys.exit(1)


if __name__ == "__main__":
    _main(*sys.argv[1:])
