"""The coordinator's TLS certificate: from its own authority, or from its institution."""

import contextlib
import ipaddress
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from rtfed.errors import InputError
from rtfed.wire.invitation import Coordinator, certificates_in

AUTHORITY_DAYS = 20 * 365
CERTIFICATE_DAYS = 397
_HANDSHAKE_TURNS = 4
_SERVER = "rtfed coordinator"
_NOWHERE = "invalid"
"""The top-level domain that RFC 2606 keeps unused."""
_WINDOWS_ACCOUNT = x509.ObjectIdentifier("1.3.6.1.4.1.311.20.2.3")
_EXAMPLE_ARC = x509.ObjectIdentifier("2.999")


def is_narrow(authority: bytes) -> bool:
    """Whether it is for TLS servers only. One that rtfed 0.1 made is not."""
    extensions = x509.load_pem_x509_certificate(authority).extensions
    return any(isinstance(extension.value, x509.ExtendedKeyUsage) for extension in extensions)


def new_authority(host: str, *, in_place_of: bytes = b"") -> bytes:
    """Its certificate and key, as PEM. It can vouch for TLS servers at this host alone, so a proxy may trust it.

    `in_place_of` another it has that one's key, so that what it issues is also valid for those who pinned the other.
    """
    key = _key_of(in_place_of) if in_place_of else ec.generate_private_key(ec.SECP256R1())
    name = _name(f"rtfed authority for {host}")
    below = None if _address(host) else [x509.DNSName(f".{host}")]
    usage = dict.fromkeys(("content_commitment", "key_encipherment", "data_encipherment", "key_agreement"), False)
    certificate = (
        _draft(name, name, key, AUTHORITY_DAYS)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(x509.NameConstraints(_only(host), below), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(
            x509.KeyUsage(True, key_cert_sign=True, crl_sign=True, encipher_only=False, decipher_only=False, **usage),
            critical=True,
        )
    )
    return _pem(certificate.sign(key, SHA256()), key)


def issue(authority: bytes, host: str) -> bytes:
    """A server's certificate and key, as PEM."""
    signer, key = _key_of(authority), ec.generate_private_key(ec.SECP256R1())
    address = _address(host)
    certificate = (
        _draft(_name(_SERVER), x509.load_pem_x509_certificate(authority).subject, key, CERTIFICATE_DAYS)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(address) if address else x509.DNSName(host)]), False)
    )
    return _pem(certificate.sign(signer, SHA256()), key)


def institutions(certificate: Path | None, key: Path | None) -> bytes | None:
    """The institution's certificate with its key, if they are given."""
    if not (certificate or key):
        return None
    if not (certificate and key):
        raise InputError("Give --certificate and --key together.")
    try:
        secret = load_pem_private_key(key.read_bytes(), None)
    except (ValueError, TypeError):
        raise InputError(f"{key} holds no private key in PEM format without a password.") from None
    chain = certificates_in(certificate.read_bytes(), certificate).encode()
    return chain + secret.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def server_tls(file: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.load_cert_chain(file)
    return context


def check_as_a_site(file: Path, coordinator: Coordinator) -> None:
    """Shakes hands in memory, so that a certificate which sites would refuse is never put to use."""
    to_site, to_server = ssl.MemoryBIO(), ssl.MemoryBIO()
    try:
        site = coordinator.tls().wrap_bio(to_site, to_server, server_hostname=coordinator.host)
        server = server_tls(file).wrap_bio(to_server, to_site, server_side=True)
        for end in (site, server) * _HANDSHAKE_TURNS:
            with contextlib.suppress(ssl.SSLWantReadError):
                end.do_handshake()
    except ssl.SSLCertVerificationError as error:
        raise InputError(
            f"Sites would refuse this certificate: {error.verify_message.rstrip('.')}. It must be in date, name"
            f" {coordinator.host}, be followed by its intermediates, and come from an authority that was trusted at"
            " `server init` (--ca)."
        ) from None
    except ssl.SSLError as error:
        raise InputError(f"The certificate and the key cannot be used together ({error.reason}).") from None


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _only(host: str) -> list[x509.GeneralName]:
    """A kind of name that is not listed would be unconstrained, so each kind gets an entry."""
    address = _address(host)
    return [
        x509.DNSName(_NOWHERE if address else host),
        x509.IPAddress(ipaddress.ip_network(address or "0.0.0.0")),
        x509.RFC822Name(_NOWHERE),
        x509.UniformResourceIdentifier(_NOWHERE),
        x509.DirectoryName(_name(_SERVER)),
        x509.OtherName(_WINDOWS_ACCOUNT, b"\x0c\x08@invalid"),  # A UTF8String of 8 bytes, in DER.
        x509.RegisteredID(_EXAMPLE_ARC),
    ]


def _key_of(authority: bytes) -> ec.EllipticCurvePrivateKey:
    key = load_pem_private_key(authority, None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    return key


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text[:64])])


def _draft(name: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, days: int) -> x509.CertificateBuilder:
    since = datetime.now(UTC) - timedelta(days=1)
    public = key.public_key()
    draft = x509.CertificateBuilder(issuer, name, public, x509.random_serial_number(), since, since + timedelta(days))
    return draft.add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)


def _pem(certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> bytes:
    return certificate.public_bytes(Encoding.PEM) + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
