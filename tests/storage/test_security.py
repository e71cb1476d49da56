"""SASL and TLS, against a broker and a Redis that demand them."""

import base64
import json
import subprocess
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from adbandit.core.config import make_settings
from adbandit.core.errors import AdbanditError, Unavailable
from adbandit.storage import Publisher, open_log, open_registry
from tests.support.daemons import Kafka, Redis, free_port
from tests.support.servers import need_servers
from tests.support.stores import numbered, publish, values

pytestmark = [pytest.mark.servers, pytest.mark.slow]
PASSWORD = "correct-horse"
PROTOCOLS = ("SSL", "SASL_PLAINTEXT", "SASL_SSL")


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    """One self-signed certificate, which is the servers', the client's and their authority."""
    need_servers()
    folder = tmp_path_factory.mktemp("pem")
    command = "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=test"
    command += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    command = f"openssl pkey -in key.pem -aes256 -passout pass:{PASSWORD} -out locked.pem"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    both = (folder / "key.pem").read_text() + (folder / "cert.pem").read_text()
    (folder / "both.pem").write_text(both)
    return folder


@pytest.fixture(scope="module")
def listeners(pem):
    broker = Kafka(pem / "kafka")
    found = {protocol: f"127.0.0.1:{free_port()}" for protocol in PROTOCOLS}
    broker.properties["listeners"] += "".join(f",{p}://{where}" for p, where in found.items())
    named = ["CONTROLLER:PLAINTEXT", *(f"{name}:{name}" for name in ("PLAINTEXT", *PROTOCOLS))]
    broker.properties |= {
        "listener.security.protocol.map": ",".join(named),
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": pem / "both.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": pem / "cert.pem",
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
    }
    plain = f'plain.PlainLoginModule required user_me="{PASSWORD}";'
    scram = "scram.ScramLoginModule required;"
    oauth = 'oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";'
    for listener in ("sasl_plaintext", "sasl_ssl"):
        for name, module in {
            "plain": plain,
            "scram-sha-256": scram,
            "scram-sha-512": scram,
            "oauthbearer": oauth,
        }.items():
            key = f"listener.name.{listener}.{name}.sasl.jaas.config"
            broker.properties[key] = f"org.apache.kafka.common.security.{module}"
    for bits in (256, 512):
        broker.format_options += ["--add-scram", f"SCRAM-SHA-{bits}=[name=me,password={PASSWORD}]"]
    with broker:
        yield found


def kafka_log(listeners, protocol, **kafka):
    prefix = f"{protocol}-{kafka.get('sasl_mechanism')}".replace("_", "-")
    kafka |= {"topic_prefix": prefix, "partitions": 1, "tls": protocol.endswith("SSL")}
    settings = make_settings({"log": f"kafka://{listeners[protocol]}", "kafka": kafka})
    return closing(open_log(settings))


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
@pytest.mark.parametrize("protocol", ["SASL_PLAINTEXT", "SASL_SSL"])
def test_kafka_with_sasl(listeners, pem, protocol, mechanism):
    sasl = {"sasl_mechanism": mechanism, "username": "me", "password": PASSWORD}
    trust = {"ca_file": pem / "cert.pem"} if protocol == "SASL_SSL" else {}
    with kafka_log(listeners, protocol, **sasl, **trust) as log:
        log.append(numbered(3))
        assert values(log) == [b"0", b"1", b"2"]


def test_kafka_with_a_client_certificate(listeners, pem):
    files = {"ca_file": "cert.pem", "cert_file": "cert.pem", "key_file": "key.pem"}
    with kafka_log(listeners, "SSL", **{key: pem / name for key, name in files.items()}) as log:
        log.append(numbered(2))
        assert values(log) == [b"0", b"1"]


def test_kafka_with_an_encrypted_key(listeners, pem):
    files = {"ca_file": pem / "cert.pem", "cert_file": pem / "cert.pem"}
    files["key_file"] = pem / "locked.pem"
    with kafka_log(listeners, "SSL", **files, key_password=PASSWORD) as log:
        assert log.bounds()
    for wrong in ({}, {"key_password": "s3cret"}):
        with pytest.raises(AdbanditError, match="key_password"):
            kafka_log(listeners, "SSL", **files, **wrong)


def unsigned_token():
    """The kind that a broker takes unless it is given an issuer's keys."""
    parts = {"alg": "none"}, {"sub": "me", "iat": int(time.time()), "exp": int(time.time()) + 600}
    encoded = (base64.urlsafe_b64encode(json.dumps(one).encode()).rstrip(b"=") for one in parts)
    return b".".join([*encoded, b""]).decode()


class Issuer(BaseHTTPRequestHandler):
    def do_POST(self):
        form = self.rfile.read(int(self.headers["content-length"]))
        login = base64.b64decode(self.headers["authorization"].split()[1]).decode()
        wanted = f"me:{PASSWORD}", b"grant_type=client_credentials&scope=kafka"
        self.send_response(200 if (login, form) == wanted else 401)
        self.end_headers()
        self.wfile.write(json.dumps({"access_token": unsigned_token(), "expires_in": 600}).encode())


def test_kafka_with_oauth(listeners, tmp_path):
    def oauth(**kafka):
        return kafka_log(listeners, "SASL_PLAINTEXT", sasl_mechanism="OAUTHBEARER", **kafka)

    (file := tmp_path / "token").write_text(unsigned_token() + "\n")
    with oauth(token_file=file) as log:
        log.append(numbered(2))
    with HTTPServer(("127.0.0.1", 0), Issuer) as issuer:
        threading.Thread(target=issuer.serve_forever, daemon=True).start()
        client = {"token_url": f"http://127.0.0.1:{issuer.server_port}", "username": "me"}
        with oauth(**client, password=PASSWORD, token_scope="kafka") as log:
            assert values(log) == [b"0", b"1"]
        refusal = pytest.raises(Unavailable, match=r"token_url.*401")
        with oauth(**client, password="s3cret") as log, refusal:
            log.bounds()
        issuer.shutdown()


def test_a_wrong_kafka_password_is_named_as_the_cause_and_not_quoted(listeners):
    sasl = {"sasl_mechanism": "PLAIN", "username": "me", "password": "s3cret"}
    with (
        kafka_log(listeners, "SASL_PLAINTEXT", **sasl) as log,
        pytest.raises(Unavailable, match=r"(?i)authentication") as error,
    ):
        log.bounds()
    assert "s3cret" not in str(error.value)


def test_an_unknown_kafka_certificate_is_refused(listeners):
    sasl = {"sasl_mechanism": "PLAIN", "username": "me", "password": PASSWORD}
    with (
        kafka_log(listeners, "SASL_SSL", **sasl) as log,
        pytest.raises(Unavailable, match=r"(?i)certificate"),
    ):
        log.bounds()


def test_redis_with_tls_and_a_password(pem, tmp_path):
    port = free_port()
    options = ["--tls-port", str(port), "--tls-auth-clients", "no", "--requirepass", PASSWORD]
    options += ["--tls-cert-file", pem / "cert.pem", "--tls-key-file", pem / "key.pem"]

    def settings(password, query=f"?ssl_ca_certs={pem / 'cert.pem'}"):
        url = f"rediss://:{password}@127.0.0.1:{port}/0{query}"
        return make_settings({"data_dir": tmp_path, "registry": url})

    with Redis(tmp_path / "redis", *options):
        with Publisher(settings(PASSWORD), "default") as publisher:
            assert publish(publisher) == publisher.registry.catalog("default").serving
        with pytest.raises(Unavailable, match="password") as error:
            open_registry(settings("s3cret")).catalog("default")
        assert "s3cret" not in str(error.value)
        with pytest.raises(Unavailable, match="certificate"):
            open_registry(settings(PASSWORD, query="")).catalog("default")
        named = settings(PASSWORD).registry.get_secret_value().replace("127.0.0.1", "localhost")
        with pytest.raises(Unavailable, match="mismatch"):
            open_registry(make_settings({"registry": named})).catalog("default")
