"""Two sites and their coordinator, through approvals, exclusions, stops, kills and restores in a seeded random order.

All of the parties' own code runs, in one thread and with HTTP handed over in memory. A kill strikes before a random
SQL statement or write to disk, and the party's home is then put back to exactly what it held at that moment.
"""

import asyncio
import contextlib
import os
import random
import shutil
import sqlite3
import time
from collections import Counter, defaultdict
from functools import partial

import httpx
import pytest

from rtfed import sqlite
from rtfed.errors import RtfedError
from rtfed.locks import only_process
from rtfed.privacy.release import Part
from rtfed.schema.stored import write_stored
from rtfed.studies.registry import budget_of, load_study
from rtfed.wire.messages import Reply
from rtfed_client import approval, gate
from rtfed_client.app import client_app
from rtfed_client.connection import Connection, Unreachable
from rtfed_client.home import SiteHome
from rtfed_client.node import Node
from rtfed_client.offers import all_offered
from rtfed_client.site import Site
from rtfed_client.trial import Measured, Pace
from rtfed_server import endpoints
from rtfed_server.home import ControlAddress, ServerHome
from rtfed_server.journal import each_journal

STUDY = """task = "outcome"
stop_if_hopeless = false
epsilon = 1.0
[[settings.models]]
learners = [{ kind = "logistic", steps = 2 }]
[table.columns]
age = { type = "number", range = [18, 100] }
osteoradionecrosis = { type = "yes-no", outcome = true }
"""
SITES, COORDINATOR, PATIENTS = ("north", "south"), "hub", 12
SEEDS, STEPS = 4, 60


class Killed(BaseException):
    pass


class World:
    def __init__(self, folder, rtfed, patch, seed):
        self.folder, self.rtfed, self.rng = folder, rtfed, random.Random(seed)
        self.seen = Counter()
        self.acting, self.fuse, self.ticks, self.skipped, self.studies = [], None, 0, 0.0, 0
        self.clients, self.server = {}, None
        self.answers = defaultdict(dict)
        """By site, then by study and round: the request, the bytes, the release, and who was in the sum."""
        self.unacknowledged, self.excluded, self.behind = defaultdict(set), defaultdict(set), set()
        (folder / "study.toml").write_text(STUDY)
        self.budget = budget_of(load_study(folder / "study.toml"))
        self.loop = asyncio.new_event_loop()
        self.wire_up(patch)
        self.command(COORDINATOR, "server", "init", "--host", "127.0.0.1")
        self.start_server()
        for name in SITES:
            self.command(COORDINATOR, "server", "invite", name, "--out", folder / f"{name}.json")
            self.command(name, "client", "join", folder / f"{name}.json", "--proxy", "none")
            (folder / name / "policy.toml").write_text("reply_step_seconds = 0\n")
            self.command(name, "client", "add", "outcome", folder / "clinical.csv")
            self.back_up(name)

    def wire_up(self, patch):
        execute, noisy_sum, monotonic = sqlite.Database.execute, gate.noisy_sum, time.monotonic
        patch.setenv("XDG_STATE_HOME", str(self.folder / "state"))
        patch.setattr(httpx, "Client", partial(httpx.Client, transport=httpx.MockTransport(self.carry)))
        patch.setattr(endpoints, "_LONG_POLL_SECONDS", -1)
        patch.setattr(endpoints, "_GLANCE_SECONDS", 0)
        patch.setattr(time, "monotonic", lambda: monotonic() + self.skipped)
        patch.setattr(time, "sleep", lambda _: self.tick())
        patch.setattr(os, "fsync", lambda _: self.burn())
        paces = dict.fromkeys(self.budget.allowances, Pace(fixed_seconds=0, patient_seconds=0))
        patch.setattr(approval, "measure", lambda *_: Measured(paces=paces, feature_bytes=0))  # It needs a real clock.
        patch.delenv("SSL_CERT_FILE", raising=False)

        def executed(database, sql, *values):
            self.burn()
            return execute(database, sql.replace("synchronous = EXTRA", "synchronous = OFF"), *values)

        def counted(allowance, patients, *rest):
            self.summed = len(patients)
            return noisy_sum(allowance, patients, *rest)

        patch.setattr(sqlite.Database, "execute", executed)
        patch.setattr(gate, "noisy_sum", counted)

    # Processes

    def burn(self):
        if self.fuse and self.acting[-1:] == [self.fuse[0]]:
            self.fuse[1] -= 1
            if not self.fuse[1]:
                victim, self.fuse = self.fuse[0], None
                shutil.copytree(self.folder / victim, self.folder / "at-kill")
                raise Killed(victim)

    @contextlib.contextmanager
    def acts(self, party):
        self.acting.append(party)
        try:
            yield
        except Killed as kill:
            if kill.args != (party,) or party in self.acting[:-1]:
                raise
            self.seen["kills"] += 1
            self.replace_home(party, self.folder / "at-kill")
            shutil.rmtree(self.folder / "at-kill")
        finally:
            self.acting.pop()

    def replace_home(self, party, copy):
        self.end(party)
        shutil.rmtree(self.folder / party)
        shutil.copytree(copy, self.folder / party)
        if party == COORDINATOR:
            self.start_server()

    def end(self, party):
        if party == COORDINATOR:
            self.server_lock.close()
        self.clients.pop(party, None)

    def command(self, party, *arguments):
        with self.acts(party):
            return self.rtfed(*arguments, "--home", self.folder / party)

    def start_server(self):
        home, self.server_lock = ServerHome.open(self.folder / COORDINATOR), contextlib.ExitStack()
        self.server_lock.enter_context(only_process(home.lock_file, ""))
        self.server = endpoints.Endpoints(home)
        write_stored(home.control_file, ControlAddress(port=1, token=self.server.token))

    def carry(self, request):
        if request.url.path == "/collect":
            self.tick()
        self.skipped += 0.25
        app = endpoints.as_app(self.server.public if request.url.scheme == "https" else self.server.local)

        async def exchange():
            response = await httpx.ASGITransport(app).handle_async_request(request)
            return httpx.Response(response.status_code, headers=response.headers, content=await response.aread())

        with self.acts(COORDINATOR):
            return self.loop.run_until_complete(exchange())
        raise httpx.ConnectError("the server was killed")

    def tick(self):
        """While `study run` waits, the sites work."""
        self.skipped += 0.5
        if self.acting == [COORDINATOR]:
            self.ticks -= 1
            if self.ticks < 0:
                self.fuse = [COORDINATOR, 1]
                self.burn()
            for name in SITES:
                if self.rng.random() < 0.8:
                    self.serve(name)

    def serve(self, name):
        """One message, as `rtfed client` takes it."""
        with self.acts(name):
            try:
                if name not in self.clients:
                    home = SiteHome.open(self.folder / name)
                    home.check_current()
                    site, connection = Site(home), Connection(home.membership, home.route)
                    site.greet(connection.hello)
                    self.behind.discard(name)
                    handle = partial(self.overheard, name, home, site)
                    app = client_app(handle, home.membership.keys, home.membership.coordinator.key)
                    self.clients[name] = site, Node(connection), app
                site, node, app = self.clients[name]
                self.latest = None
                node.answer_next(app)
                self.unacknowledged[name].discard(self.latest)
                site.tend()
            except Unreachable:
                self.end(name)
            except RtfedError as error:
                assert "old copy" in str(error)
                self.seen["old copies noticed"] += 1
                self.end(name)

    def overheard(self, name, home, site, packet):
        answer = site.handle(packet)
        assert "fault" not in getattr(answer.header, "reason", "")
        if isinstance(answer.header, Reply):
            request, sent = packet.header, (packet.digest, answer.payload)
            self.latest = turn = request.study, request.round
            if turn in self.answers[name]:
                self.seen["replies repeated"] += 1
                assert self.answers[name][turn][:2] == sent, "a request was answered twice, with different bytes"
            else:
                parts = self.budget.allowances[request.release].release.parts
                with contextlib.closing(sqlite3.connect(home.ledger_file)) as ledger:
                    rows = ledger.execute("SELECT patient, part FROM participants WHERE study = ?", turn[:1])
                    patients = {key: Part(part) for key, part in rows if part in parts}
                self.answers[name][turn] = (*sent, request.release, self.in_sum(name, home, patients))
                self.unacknowledged[name].add(turn)
                self.seen["replies"] += 1
        return answer

    def in_sum(self, name, home, charged):
        patients = {key: part for key, part in charged.items() if key not in home.ledger.excluded()}
        if home.ledger.log()[-1].event == "released":  # Else it was stored before a kill, and perhaps an exclusion.
            assert self.summed == len(patients), "the sum has a patient who is excluded or was not charged"
            assert not patients.keys() & self.excluded[name]
        return patients

    # What people do

    def home(self, name):
        return SiteHome.open(self.folder / name)

    def offers(self, name, *states):
        return [offered.terms.id for offered in all_offered(self.home(name)) if offered.state in states]

    def stages(self):
        return {journal.terms.id: journal.stage for journal in each_journal(self.folder / COORDINATOR / "journals")}

    def run(self, ticks=None):
        self.ticks = ticks or self.rng.randint(2, 7)
        stages = self.stages()
        if len(stages) > self.studies and not {"approval", "training", "stopping"} & set(stages.values()):
            self.studies = len(stages)
        file = self.folder / "study.toml"
        file.write_text(f'title = "{self.studies}"\n{STUDY}')
        return self.command(COORDINATOR, "study", "run", file, "--out", self.folder / f"out-{self.studies}")

    def stop(self):
        for study, stage in self.stages().items():
            if stage not in ("finished", "stopped"):
                self.seen["stops"] += 1
                self.command(COORDINATOR, "study", "stop", study)

    def approve(self, name):
        for study in self.offers(name, "pending"):
            self.command(name, "client", "approve", study, "--yes", "--leave-out")

    def reject(self, name):
        for study in self.offers(name, "pending", "approved"):
            self.seen["rejections"] += 1
            self.command(name, "client", "reject", study)

    def exclude(self, name):
        patient = str(self.rng.randrange(PATIENTS))
        if done := self.command(name, "client", "exclude", patient):
            assert done.status == 0, done.err
            self.excluded[name].add(self.home(name).pseudonyms.patient(patient))

    def back_up(self, name):
        shutil.rmtree(self.folder / f"{name}-backup", ignore_errors=True)
        shutil.copytree(self.folder / name, self.folder / f"{name}-backup")

    def restore(self, name):
        """Half of the admins forget `restored`. Exclusions are theirs to repeat."""
        self.replace_home(name, self.folder / f"{name}-backup")
        self.behind.add(name)
        self.excluded[name].clear()
        for turn in self.unacknowledged.pop(name, ()):  # Nobody has these, so nothing can tell the old copy of them.
            del self.answers[name][turn]
        if self.rng.random() < 0.5:
            self.command(name, "client", "restored")

    def mend(self, name):
        if (self.folder / name / "old-copy.json").exists():
            self.command(name, "client", "restored")

    def step(self):
        name = self.rng.choice(SITES)
        at_site = {self.serve: 6, self.exclude: 2, self.reject: 0.5, self.end: 2, self.back_up: 3, self.restore: 2}
        actions = {partial(action, name): weight for action, weight in at_site.items()} | {self.run: 12, self.stop: 0.7}
        for site in SITES:
            if (self.folder / site / "old-copy.json").exists():
                actions[partial(self.mend, site)] = 20
            elif self.offers(site, "pending"):
                actions[partial(self.approve, site)] = 20
        (action,) = self.rng.choices(list(actions), list(actions.values()))
        if self.rng.random() < 0.6:
            self.fuse = [self.rng.choice([*SITES, COORDINATOR]), round(self.rng.expovariate(1 / 30)) + 1]
        action()
        self.fuse = None

    # What must hold

    def check(self):
        for name in set(SITES) - self.behind:
            calls = defaultdict(Counter)
            for (study, _), (*_, release, patients) in self.answers[name].items():
                for key, part in patients.items():
                    calls[key, study, part][release] += 1
            home, owed = self.home(name), Counter()
            for (key, _, part), made in calls.items():
                owed[key] += self.budget.cost(part, order=home.ledger.order, calls=made)
            spent = home.ledger.spent()
            assert all(spent.get(key, 0) >= cost * (1 - 1e-9) for key, cost in owed.items()), "a sum left uncharged"
            for file in home.studies_folder.glob("*/features.sqlite*"):
                assert not any(key.encode() in file.read_bytes() for key in self.excluded[name])

    def settle(self):
        """With no more mishaps, every study comes to an end, and each site that paid for a model has it."""
        for _ in range(6):
            for name in SITES:
                self.serve(name)
                self.mend(name)
                self.approve(name)
            if not set(self.stages().values()) <= {"finished", "stopped"}:
                done = self.run(ticks=40)
                if done and "rtfed study stop" in done.err:  # A site was restored, and has forgotten the study.
                    self.stop()
        for name in SITES * 6:
            self.serve(name)
        assert set(self.stages().values()) <= {"finished", "stopped"}
        assert not self.behind
        for study, stage in self.stages().items():
            for name in SITES:
                if stage == "finished":
                    self.seen["models"] += 1
                    assert (self.folder / name / "studies" / study / "model.rtfed").exists()
                assert study not in self.offers(name, "approved")


@pytest.mark.parametrize("seed", range(int(os.environ.get("RTFED_TEST_ORDERS", SEEDS))))
def test_in_any_order_no_request_gets_two_answers_and_no_sum_leaves_uncharged(
    seed, tmp_path, table, rtfed, monkeypatch
):
    table(range(PATIENTS))
    world = World(tmp_path, rtfed, monkeypatch, seed)
    with contextlib.closing(world.loop):
        for _ in range(STEPS):
            world.step()
            world.check()
        world.settle()
        world.check()
        world.end(COORDINATOR)
    assert world.seen["kills"] and world.seen["replies"], world.seen
