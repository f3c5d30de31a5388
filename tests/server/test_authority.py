"""The coordinator's authority vouches for a TLS server at its host, and for nothing else."""

import contextlib
import shutil
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from rtfed.errors import InputError
from rtfed_server import certificates
from rtfed_server.home import ServerHome

USER = x509.Name([x509.NameAttribute(NameOID.ORGANIZATION_NAME, "Some hospital")])


def forged(home, usage, *names):
    """What a thief of the authority's key could issue."""
    authority, key = (home.folder / "authority.pem").read_bytes(), ec.generate_private_key(ec.SECP256R1())
    subject = x509.load_pem_x509_certificate(home.certificate_file.read_bytes()).subject
    issuer, since = x509.load_pem_x509_certificate(authority).subject, datetime.now(UTC) - timedelta(hours=1)
    certificate = (
        x509.CertificateBuilder(issuer, subject, key.public_key(), 1, since, since + timedelta(days=1))
        .add_extension(x509.ExtendedKeyUsage([usage]), critical=False)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("hub.test"), *names]), critical=False)
        .sign(load_pem_private_key(authority, None), SHA256())
    )
    file, secret = home.folder / "forged.pem", key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    file.write_bytes(certificate.public_bytes(Encoding.PEM) + secret)
    return file


@pytest.mark.parametrize(
    "name",
    [
        x509.RFC822Name("director@hospital.example"),
        x509.RFC822Name("director@hub.test"),
        x509.UniformResourceIdentifier("https://hospital.example/"),
        x509.DirectoryName(USER),
        x509.OtherName(x509.ObjectIdentifier("1.3.6.1.4.1.311.20.2.3"), b"\x0c\x0cme@x.example"),
        x509.RegisteredID(x509.ObjectIdentifier("1.2.3")),
        x509.DNSName("mail.hub.test"),
    ],
    ids=lambda name: type(name).__name__,
)
def test_it_can_vouch_for_no_other_name_of_any_kind(home, name):
    certificates.check_as_a_site(forged(home, ExtendedKeyUsageOID.SERVER_AUTH), home.coordinator)
    with pytest.raises(InputError, match="would refuse"):
        certificates.check_as_a_site(forged(home, ExtendedKeyUsageOID.SERVER_AUTH, name), home.coordinator)


def test_it_can_vouch_for_no_client(home):
    client, server = home.coordinator.tls(), certificates.server_tls(home.certificate_file)
    client.load_cert_chain(forged(home, ExtendedKeyUsageOID.CLIENT_AUTH))
    server.load_verify_locations(home.folder / "ca.pem")
    server.verify_mode = ssl.CERT_REQUIRED
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = client.wrap_bio(down, up, server_hostname="hub.test"), server.wrap_bio(up, down, server_side=True)

    def shake_hands():
        for end in ends * 4:
            with contextlib.suppress(ssl.SSLWantReadError):
                end.do_handshake()

    with pytest.raises(ssl.SSLCertVerificationError, match="purpose"):
        shake_hands()


def test_an_authority_of_format_1_is_narrowed_and_sites_that_pinned_it_notice_nothing(tmp_path):
    home = ServerHome.open(shutil.copytree(Path(__file__).parents[1] / "formats/1/coordinator", tmp_path / "home"))
    pinned = home.coordinator
    assert [home.narrow_authority(), home.narrow_authority()] == [True, False]
    home = ServerHome.open(home.folder)
    home.renew()
    assert home.coordinator.authorities == home.ca_file.read_text() != pinned.authorities
    assert certificates.is_narrow(home.ca_file.read_bytes())
    for coordinator in (pinned, home.coordinator):
        certificates.check_as_a_site(home.certificate_file, coordinator)
