import datetime

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from hypothesis import given, settings
from hypothesis import strategies as st

from peermr.net.tls import identity


@settings(max_examples=20)
@given(st.text(min_size=32))
def test_the_certificate_is_the_one_that_a_library_builds_for_the_key(token):
    certificate, private = identity(token)
    key = serialization.load_der_private_key(private, None)
    name = x509.Name.from_rfc4514_string("CN=peermr")
    years = datetime.datetime(1970, 1, 1), datetime.datetime(9999, 1, 1)
    built = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, *years)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("peermr")]), critical=False)
        .sign(key, None)
    )
    assert certificate == built.public_bytes(serialization.Encoding.DER)


def test_a_token_gives_the_key_that_it_gave_in_earlier_releases():
    public_key = "d66770748756d8d68252f4ed3d0e5e9a01da25e7610eb5e8b33ff75dc068b89a"
    assert public_key in identity("a" * 32)[0].hex()
