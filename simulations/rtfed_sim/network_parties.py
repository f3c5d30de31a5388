"""A coordinator and its sites as real processes, with TLS, on this machine's loopback address."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Self

from rtfed.errors import RtfedError
from rtfed.files import write_whole
from rtfed.schema.documents import as_toml
from rtfed_client.home import Route, SiteHome
from rtfed_client.policy import Policy
from rtfed_client.serving import join
from rtfed_server.control import ControlClient
from rtfed_server.home import ServerHome

SERVER = "server"
_HOST = "127.0.0.1"
_PATIENCE_SECONDS = 180


def free_port() -> int:
    with socket.create_server((_HOST, 0)) as probe:
        return int(probe.getsockname()[1])


class Parties:
    """Each has its home and its log in `folder`. Whatever still runs on leaving is killed."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.server = ServerHome.create(folder / SERVER, _HOST, free_port())
        self.sites: dict[str, SiteHome] = {}
        self.processes: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        self._on_terminate = signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it cleans up too.
        return self

    def __exit__(self, *_: object) -> None:
        signal.signal(signal.SIGTERM, self._on_terminate)
        for name in list(self.processes):
            self.kill(name)
        for site in self.sites.values():
            site.ledger.close()
        shutil.rmtree(self.server.revocations.record, ignore_errors=True)
        self.server.roster.close()

    def start(self, name: str, *arguments: object) -> subprocess.Popen[bytes]:
        """Without arguments, the server or a site's client. With them, a command of the coordinator."""
        command = arguments or (("server", "start") if name == SERVER else ("client",))
        home = self.folder / (SERVER if arguments else name)
        environment = os.environ | {"RTFED_HOME": str(home), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        with (self.folder / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                [sys.executable, "-m", "rtfed", *map(str, command)],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        return self.processes[name]

    def kill(self, name: str) -> None:
        process = self.processes.pop(name)
        process.kill()
        process.wait()

    def log(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text(encoding="utf-8", errors="replace")

    def failure(self) -> RtfedError | None:
        failed = [name for name, process in list(self.processes.items()) if process.poll()]
        return RtfedError(f"The process of {failed[0]} failed: {self.log(failed[0])[-2000:]}") if failed else None

    def wait_until(self, condition: Callable[[], object], seconds: float = _PATIENCE_SECONDS) -> None:
        end = time.monotonic() + seconds
        while not condition():
            if failure := self.failure():
                raise failure
            if time.monotonic() > end:
                raise RtfedError(f"Nothing happened for {seconds:g} s. The logs are in {self.folder}.")
            time.sleep(0.02)

    def online(self) -> set[str] | None:
        """The names of the connected sites; None while the server is not up."""
        with closing(ControlClient(self.server)) as control:
            presence = control.presence()
        members = [site.membership.member for site in self.sites.values()]
        return {member.name for member in members if member.signing in presence.online} if presence else None

    def enrol(self, names: Sequence[str], policy: Policy) -> None:
        """Starts the server if need be, but no client."""
        if SERVER not in self.processes:
            self.start(SERVER)
        self.wait_until(lambda: self.online() is not None)
        for name in names:
            invitation = self.folder / f"{name}.invitation"
            self.server.invite(name, 1, invitation)
            join(SiteHome(self.folder / name), invitation, Route(proxy=""), replace=False)
            self.sites[name] = SiteHome.open(self.folder / name)
            self.set_policy(name, policy)
            if len(self.sites) > 25:  # The server limits enrolments from one address.
                time.sleep(0.2)

    def set_policy(self, name: str, policy: Policy) -> None:
        lines = [f"{key} = {as_toml(value)}\n" for key, value in policy.model_dump().items()]
        write_whole(self.sites[name].policy_file, "".join(lines).encode())
