"""A client certificate for a cluster whose pods each issue their own from a mounted CA."""

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from raywarden.platform.kube.environment import Unreadable
from raywarden.ray.head import Tls

# Either way from now, for a clock that is off. The key never leaves this process.
_VALIDITY = timedelta(minutes=10)


def with_certificate(tls: Tls) -> Tls:
    try:
        authorities = x509.load_pem_x509_certificates(tls.ca.encode())
        signer = serialization.load_pem_private_key(tls.key.encode(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise Unreadable("the CA's certificate or key is not unencrypted PEM") from None
    issuer = next((each for each in authorities if each.public_key() == signer.public_key()), None)
    if not (issuer and isinstance(signer, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey)):
        raise Unreadable("the key beside RAY_TLS_CA_CERT is not that CA's RSA or ECDSA key")
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    certificate = x509.CertificateBuilder(
        issuer_name=issuer.subject,
        subject_name=x509.Name.from_rfc4514_string("CN=raywarden"),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=(now - _VALIDITY).replace(tzinfo=None),
        not_valid_after=(now + _VALIDITY).replace(tzinfo=None),
    ).sign(signer, hashes.SHA256())
    pem = serialization.Encoding.PEM
    written = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return Tls(tls.ca, certificate.public_bytes(pem).decode(), written.decode())
