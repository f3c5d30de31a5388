"""Real servers and clients on loopback. The machine's own proxy settings play no part."""

import contextlib
import os
import select
import socket
import socketserver
import threading

import pytest

from rtfed.privacy.release import Part
from rtfed.studies.extraction import extract
from rtfed.studies.registry import changed, load_study, load_task, settings_of
from rtfed.wire.invitation import certificates_in
from rtfed_server import certificates
from rtfed_sim.network_parties import Parties


@pytest.fixture(scope="module", autouse=True)
def no_proxy_settings():
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.lower().endswith("_proxy") or name == "SSL_CERT_FILE":
                patch.delenv(name)
        yield


@pytest.fixture(scope="module")
def parties(tmp_path_factory, no_proxy_settings):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        with Parties(tmp_path_factory.mktemp("parties")) as running:
            yield running


@pytest.fixture(scope="session")
def small_study():
    return changed(load_study("kbp"), settings={"organs": ["Parotid_L", "SpinalCord"], "steps": 3})


@pytest.fixture(scope="session")
def dealt(small_study):
    """Three sites' generated patients, by part."""
    task, settings = load_task("kbp"), settings_of(small_study)
    cases = extract(task, settings, task.demo(settings, 0)[:9]).cases
    return {name: {Part.TRAINING: cases[n:6:3], Part.HELD_OUT: cases[6 + n :: 3]} for n, name in enumerate("abc")}


class Proxy(socketserver.ThreadingTCPServer):
    """A hospital's proxy for one coordinator. With `inspects` it opens the TLS, and keeps all that the site sends."""

    daemon_threads = True

    def __init__(self, coordinator, folder):
        super().__init__(("127.0.0.1", 0), Tunnel)
        self.coordinator = coordinator
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.inspects, self.status, self.sent = True, 200, bytearray()
        self.rewrite = lambda data: data
        authority = certificates.new_authority(coordinator.host)
        self.bundle = folder / "proxy-ca.pem"
        self.bundle.write_text(certificates_in(authority, ""))
        (folder / "proxy.pem").write_bytes(certificates.issue(authority, coordinator.host))
        self.tls = certificates.server_tls(folder / "proxy.pem")


class Tunnel(socketserver.StreamRequestHandler):
    def handle(self):
        proxy, coordinator = self.server, self.server.coordinator
        asked = self.rfile.readline().split()[1].decode()
        while self.rfile.readline().strip():
            pass
        status = proxy.status if asked == coordinator.address else 403
        self.wfile.write(f"HTTP/1.1 {status} Proxy\r\n\r\n".encode())
        if status != 200:
            return
        with contextlib.suppress(OSError), contextlib.ExitStack() as ends:
            site = self.request
            server = ends.enter_context(socket.create_connection((coordinator.host, coordinator.port)))
            if proxy.inspects:
                site = ends.enter_context(proxy.tls.wrap_socket(site, server_side=True))
                server = ends.enter_context(coordinator.tls().wrap_socket(server, server_hostname=coordinator.host))
            self.relay(site, server)

    def relay(self, site, server):
        for end in (site, server):
            end.settimeout(0.2)  # A TLS record may hold no data.
        while True:
            for end in select.select([site, server], [], [])[0]:
                with contextlib.suppress(TimeoutError):
                    if not (data := end.recv(1 << 16)):
                        return
                    if end is site:
                        self.server.sent += data
                        server.sendall(self.server.rewrite(data))
                    else:
                        site.sendall(data)


@pytest.fixture
def proxy(parties, tmp_path):
    with Proxy(parties.server.coordinator, tmp_path) as running:
        threading.Thread(target=running.serve_forever, args=(0.05,), daemon=True).start()
        yield running
        running.shutdown()
