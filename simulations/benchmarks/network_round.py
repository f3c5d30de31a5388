"""An empty round with two sites on loopback: rtfed beside stock Flower, in one run.

rtfed's round is a whole one but for the patients: TLS, signatures, the gate, masks, both ledgers and the journal.
Stock Flower's is an empty message and an empty reply, without TLS.

Usage: python simulations/benchmarks/network_round.py
"""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from rtfed.schema.stored import write_stored
from rtfed.studies.registry import budget_of, changed, load_study
from rtfed_client.offers import Offered
from rtfed_client.policy import Policy
from rtfed_client.timetable import timetable_of
from rtfed_client.trial import measure
from rtfed_server.broadcast import Broadcaster
from rtfed_server.federation import GridFederation
from rtfed_server.opening import open_study
from rtfed_server.running import approved_rounds, with_broadcaster
from rtfed_sim.network import UNHURRIED, approve_as_dealt
from rtfed_sim.network_parties import Parties, free_port

SITES = ("a", "b")
ROUNDS = 20
STOCK_ROUNDS = 5

PROJECT = """
[project]
name = "empty"
version = "1.0.0"
dependencies = []
[tool.flwr.app]
publisher = "benchmark"
[tool.flwr.app.components]
serverapp = "empty:server"
clientapp = "empty:client"
"""
APPS = """
import json, pathlib, time
from flwr.app import Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

client = ClientApp()
server = ServerApp()

@client.query()
def answer(message, context):
    return Message(RecordDict(), reply_to=message)

@server.main()
def main(grid, context):
    while len(nodes := list(grid.get_node_ids())) < {sites}:
        time.sleep(0.2)
    seconds = []
    for _ in range({rounds} + 1):
        began = time.perf_counter()
        replies = list(grid.send_and_receive([Message(RecordDict(), node, "query") for node in nodes]))
        assert len(replies) == {sites} and not any(reply.has_error() for reply in replies)
        seconds.append(time.perf_counter() - began)
    pathlib.Path({result!r}).write_text(json.dumps(seconds[1:]))
"""


def stock_seconds(folder: Path) -> float:
    result, app, home = folder / "seconds.json", folder / "app", folder / "flwr"
    link = f"127.0.0.1:{(port := free_port())}"
    app.mkdir()
    home.mkdir()
    (app / "pyproject.toml").write_text(PROJECT)
    (app / "empty.py").write_text(APPS.format(sites=len(SITES), rounds=STOCK_ROUNDS, result=str(result)))
    (home / "config.toml").write_text(
        f'[superlink]\ndefault = "own"\n[superlink.own]\naddress = "{link}"\ninsecure = true\n'
    )
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"FLWR_HOME": str(home), "PATH": path, "NO_PROXY": "*", "no_proxy": "*"}
    with ExitStack() as stack:
        log = stack.enter_context((folder / "stock.log").open("wb"))

        def start(command: str) -> None:
            process = subprocess.Popen(command.split(), env=environment, stdout=log, stderr=log, process_group=0)
            stack.callback(process.wait)
            stack.callback(os.killpg, process.pid, signal.SIGKILL)

        start(
            f"flower-superlink --insecure --disable-runtime-dependency-installation --host 127.0.0.1 --port {port}"
            f" --fleet-api-address 127.0.0.1:{free_port()} --control-api-address 127.0.0.1:{free_port()}"
        )
        for _ in SITES:
            start(f"flower-supernode --insecure --superlink {link} --host 127.0.0.1 --port {free_port()}")
        time.sleep(20)
        subprocess.run(["flwr", "run", app, "own"], env=environment, stdout=log, stderr=log, check=False)
        end = time.monotonic() + 400
        while not result.exists():
            if time.monotonic() > end:
                sys.exit((folder / "stock.log").read_text())
            time.sleep(1)
    return float(median(json.loads(result.read_text())))


def rtfed_seconds(folder: Path) -> dict[float, float]:
    """By the sites' `reply_step_seconds`."""
    study = changed(load_study("kbp"), settings={"steps": 2 * (ROUNDS + 1)})
    release = budget_of(study).allowances["gradient"].release
    timetable = timetable_of(study, measure(study, 8e9), 0, Policy())
    with Parties(folder) as parties:
        parties.enrol(SITES, UNHURRIED)
        with closing(open_study(parties.server, study, folder / "out")) as journal:
            for name, home in parties.sites.items():
                approve_as_dealt(home, journal.terms, {})
                write_stored(Offered(home, journal.terms.id).timetable_file, timetable)
                parties.start(name)

            def conduct(broadcaster: Broadcaster) -> dict[float, float]:
                federation, medians = GridFederation(journal.terms, approved_rounds(journal, broadcaster, None), 0), {}
                for policy in (Policy(), UNHURRIED):
                    for name in SITES:
                        parties.set_policy(name, policy)
                    moments = []
                    for _ in range(ROUNDS + 1):
                        federation.sum(release, np.zeros(release.parameters))
                        moments.append(time.perf_counter())
                    medians[policy.reply_step_seconds] = float(np.median(np.diff(moments)))
                return medians

            return with_broadcaster(parties.server, journal, conduct)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        ours, stock = rtfed_seconds(Path(scratch)), stock_seconds(Path(scratch))
    print(f"stock Flower: {stock:.2f} s a round")
    for step, seconds in ours.items():
        print(f"rtfed, reply_step_seconds = {step:g}: {seconds:.3f} s, 1/{stock / seconds:.0f} of stock Flower's")
