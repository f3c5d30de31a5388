import gc
import json
import os
import secrets
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from hypothesis import settings

from rtfed.cli import main
from rtfed.privacy.budget import fixed_point_step
from rtfed.privacy.masking import total_of
from rtfed.wire.invitation import Coordinator, Invitation, certificates_in
from rtfed.wire.messages import Offer, Packet, Request, Terms
from rtfed_client.home import Route, SiteHome
from rtfed_client.offers import Offered
from rtfed_client.site import Site
from rtfed_server.certificates import new_authority

AUTHORITY = certificates_in(new_authority("127.0.0.1"), "")

settings.register_profile("rtfed", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("rtfed")


def pytest_collection_finish():
    """Else each full collection of garbage goes through all that the libraries have loaded."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """Keeps every test out of the user's own home and cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RTFED_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("RTFED_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def unarranged_charts():
    """Every chart is still drawn, but its margins are not worked out, which takes most of a page's time.

    The tests that start real processes get whole charts.
    """
    from matplotlib.figure import Figure

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Figure, "get_layout_engine", lambda figure: None)
        yield


@pytest.fixture(scope="session")
def real_data():
    if "RTFED_TEST_DATA" not in os.environ:
        pytest.skip("needs the public data sets; set RTFED_TEST_DATA (see docs/development.md)")
    return Path(os.environ["RTFED_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def dicom_data(real_data, tmp_path_factory):
    """`dicom_data("nelms")` is the folder of that public data set."""
    root = tmp_path_factory.mktemp("dicom")

    def unpacked(name):
        if not (root / name).exists():
            with tarfile.open(real_data / "dicom" / f"{name}.tar.xz") as archive:
                archive.extractall(root, filter="data")
        return root / name

    return unpacked


@pytest.fixture(scope="session")
def openkbp(real_data, tmp_path_factory):
    """A folder with the first 24 patients of `train-pats` and of `validation-pats`. It is only to be read."""
    own = tmp_path_factory.getbasetemp()
    root = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "openkbp"  # One copy serves all workers.
    with FileLock(root.with_suffix(".lock")):
        if not root.exists():
            draft = tmp_path_factory.mktemp("unpacking")
            subprocess.run([sys.executable, real_data / "openkbp" / "unpack.py", draft, "--first", "24"], check=True)
            draft.rename(root)
    return root


@dataclass
class Finished:
    status: int
    out: str
    err: str


@pytest.fixture
def rtfed(capsys):
    """Runs the `rtfed` command in this process. A traceback fails the test."""

    def run(*arguments):
        with pytest.raises(SystemExit) as exit_:
            main([str(argument) for argument in arguments])
        return Finished(exit_.value.code, *capsys.readouterr())

    return run


class Hospital:
    """A real site with no network: packets are handed to it directly, and its admin uses the real commands."""

    def __init__(self, folder, rtfed):
        self.home, self.rtfed = SiteHome.open(folder), rtfed
        self.site = Site(self.home)

    def command(self, *arguments):
        return self.rtfed("client", *arguments, "--home", self.home.folder)

    def listed(self, name):
        return json.loads(self.command(name, "--json").out)

    def offer(self, study, peers=()):
        terms = Terms(study=study, roster=(self.home.membership.member, *peers), nonce=secrets.token_hex(32))
        self.standing(terms)
        return terms

    def standing(self, terms):
        return self.site.handle(Packet(Offer(terms=terms))).header

    def approved(self, study, *options):
        terms = self.offer(study)
        done = self.command("approve", terms.id, "--yes", *options)
        assert done.status == 0, done.err
        return terms

    def ask(self, terms, release, number=1, parameters=()):
        request = Request(study=terms.id, round=number, release=release)
        return self.site.handle(Packet(request, np.array(parameters, "<f8").tobytes()))

    def read(self, terms, release, reply):
        """The numbers in the reply of a study that has no other site, and so no masks."""
        assert reply.header.kind == "reply", reply.header
        planned = Offered(self.home, terms.id).budget().allowances[release].release
        return total_of([np.frombuffer(reply.payload, "<u8")], fixed_point_step(planned, private=terms.study.private))


@pytest.fixture
def new_hospital(tmp_path, rtfed):
    """`new_hospital(name, policy)` makes a site in the test's folder, or opens the one that is there.

    By default its replies are not held back. With `policy=None` it has the policy that `join` writes.
    """

    def new(name="home", policy="reply_step_seconds = 0\n"):
        home = SiteHome(tmp_path / name)
        if not home.has_joined:
            coordinator = Coordinator(host="127.0.0.1", port=1, key="0" * 64, authorities=AUTHORITY)
            home.begin_joining(
                Invitation(site="a", coordinator=coordinator, secret="1" * 64, expires=datetime.now(UTC))
            )
            home.finish_joining()
            home.save_route(Route(proxy=""))
            if policy is not None:
                home.policy_file.write_text(policy)
        return Hospital(home.folder, rtfed)

    return new
