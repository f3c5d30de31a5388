import pytest

from rtfed.wire.keys import Keys
from rtfed.wire.messages import Enrolment, Member
from rtfed_server.home import ServerHome


@pytest.fixture
def enrol(tmp_path):
    def enrolled(home, name):
        keys, invitation = Keys(), Keys(bytes.fromhex(home.invite(name, 1, tmp_path / name).secret))
        member = Member(name=name, signing=keys.public_signing, exchange=keys.public_exchange)
        home.roster.enrol(invitation.public_signing, Enrolment(member=member, node_key=keys.public_signing))

    return enrolled


@pytest.fixture
def home(tmp_path, enrol, monkeypatch):
    """A coordinator with the sites a and b, on a machine whose state folder is the test's own."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    made = ServerHome.create(tmp_path / "home", "hub.test", 443)
    for name in ("a", "b"):
        enrol(made, name)
    return made
