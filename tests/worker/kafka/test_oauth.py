"""OAUTHBEARER sign-in on a real broker: with MSK's signer, and with an OIDC token endpoint."""

import base64
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import orjson
import pytest
from aws_msk_iam_sasl_signer import MSKAuthTokenProvider

from scripts.fleet import centres
from scripts.local_broker import HOST, LocalBroker, free_port
from scripts.worker_process import wait_for
from tests.events import insert
from tests.worker.expect import refusal
from tests.worker.kafka.plugins.build import compiled_plugins
from worker.config.settings import Settings
from worker.kafka.clients import Clients

SECRET = "a-made-up-secret"
# The broker's listener has no TLS, which test_security.py covers.
NO_TLS = {"kafka_security_protocol": "SASL_PLAINTEXT"}


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    directory = tmp_path_factory.mktemp("oauth")
    listener = "listener.name.sasl_plaintext"
    properties = {
        "listeners": f"SASL_PLAINTEXT://{HOST}:{free_port()}",
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        f"{listener}.oauthbearer.sasl.server.callback.handler.class": "TokenCheck",
        f"{listener}.oauthbearer.sasl.jaas.config": (
            "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;"
        ),
    }
    with LocalBroker(directory, properties, class_path=[compiled_plugins(directory)]) as broker:
        yield broker


@pytest.fixture
def fleet(broker, new_fleet):
    fleet = new_fleet(broker, **NO_TLS)
    fleet.settings["bootstrap"] = broker.properties["listeners"].partition("://")[2]
    fleet.create_input(1)
    fleet.send([insert("a")])
    return fleet


@pytest.fixture
def aws(monkeypatch):
    """Made-up credentials, and no other source of any: AWS is never asked."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "WELCOME")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    return monkeypatch


def test_msk_iam(fleet, aws):
    worker = fleet.start(msk_region="eu-west-1")
    assert centres(fleet.caught_up()) == ["a"]
    assert SECRET not in worker.log

    aws.setenv("AWS_ACCESS_KEY_ID", "STRANGER")
    assert "authentication" in refusal(fleet.command("show", msk_region="eu-west-1"), 1).lower()
    aws.delenv("AWS_ACCESS_KEY_ID")
    assert "no usable AWS credentials" in refusal(fleet.command("show", msk_region="eu-west-1"), 2)


def test_clients_that_nobody_polls_renew_their_msk_token(fleet, aws):
    signed = []

    def sign_for_a_second(region):
        signed.append(region)
        return base64.urlsafe_b64encode(b"WELCOME!!").decode(), (time.time() + 1) * 1000

    aws.setattr(MSKAuthTokenProvider, "generate_auth_token", sign_for_a_second)
    kafka = {"security.protocol": "SASL_PLAINTEXT"}
    clients = Clients(Settings(fleet.settings["bootstrap"], msk_region="eu-west-1", kafka=kafka))
    for make in (clients.admin, clients.consumer, lambda: clients.producer({})):
        client = make()
        signed.clear()
        wait_for(lambda: len(signed) >= 2, "two renewals", patience_s=20)
        assert client.list_topics(timeout=20).brokers
        del client


class TokenEndpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        is_known = base64.b64decode(self.headers["Authorization"][6:]).decode() == f"shoal:{SECRET}"
        parts = {"alg": "none"}, {"sub": "WELCOME", "exp": int(time.time()) + 600}, "signature"
        token = b".".join(base64.urlsafe_b64encode(orjson.dumps(at)).rstrip(b"=") for at in parts)
        self.send_response(200 if is_known else 401)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(orjson.dumps({"access_token": token.decode()} if is_known else {}))

    def log_message(self, *_):
        pass


def test_oidc(fleet, monkeypatch):
    monkeypatch.setenv("no_proxy", HOST)
    with ThreadingHTTPServer((HOST, 0), TokenEndpoint) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        fleet.settings |= {
            "kafka_sasl_mechanism": "OAUTHBEARER",
            "kafka_sasl_oauthbearer_method": "oidc",
            "kafka_sasl_oauthbearer_client_id": "shoal",
            "kafka_sasl_oauthbearer_client_secret": SECRET,
            "kafka_sasl_oauthbearer_token_endpoint_url": f"http://{HOST}:{server.server_port}/",
        }
        worker = fleet.start()
        assert centres(fleet.caught_up()) == ["a"]
        wrong = refusal(fleet.command("show", kafka_sasl_oauthbearer_client_secret="mistyped"), 1)
        server.shutdown()

    assert "token" in wrong.lower()
    assert "mistyped" not in wrong
    assert SECRET not in worker.log
