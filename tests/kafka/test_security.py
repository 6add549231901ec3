"""SCRAM over TLS, with no more rights than docs/operations.md lists."""

import subprocess

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from scripts.fleet import centres
from scripts.local_broker import HOST, free_port
from tests.events import insert
from tests.kafka.expect import refusal

PASSWORD = "correct-horse-battery"
OWN_TOPIC_RIGHTS = ("CREATE", "READ", "WRITE", "DELETE", "DESCRIBE_CONFIGS", "ALTER_CONFIGS")


@pytest.fixture
def secured(new_broker, new_fleet, tmp_path):
    """A Shoal whose commands use the secure listener, and an admin on the plain one."""
    key, certificate, address = tmp_path / "key", tmp_path / "crt", f"{HOST}:{free_port()}"
    request = f"req -x509 -newkey rsa:2048 -nodes -subj /CN=kafka -addext subjectAltName=IP:{HOST}"
    command = ["openssl", *request.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    (tmp_path / "keystore").write_text(key.read_text() + certificate.read_text())
    broker = new_broker(
        {
            "listeners": f"SASL_SSL://{address}",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": tmp_path / "keystore",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512",
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": (
                "org.apache.kafka.common.security.scram.ScramLoginModule required;"
            ),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
        }
    )
    admin = AdminClient({"bootstrap.servers": broker.bootstrap})
    scram = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
    user = UserScramCredentialUpsertion("shoal", scram, PASSWORD.encode())
    admin.alter_user_scram_credentials([user])["shoal"].result(60)
    fleet = new_fleet(
        broker,
        kafka_security_protocol="SASL_SSL",
        kafka_sasl_mechanism="SCRAM-SHA-512",
        kafka_sasl_username="shoal",
        kafka_sasl_password=PASSWORD,
        kafka_ssl_ca_location=certificate,
    )
    fleet.settings["bootstrap"] = address
    fleet.create_input(1)
    return fleet, admin


def allow(admin, resource, prefix, *operations):
    anywhere, pattern = "*", ResourcePatternType.PREFIXED
    bindings = [
        AclBinding(
            resource,
            prefix,
            pattern,
            "User:shoal",
            anywhere,
            AclOperation[name],
            AclPermissionType.ALLOW,
        )
        for name in operations
    ]
    for created in admin.create_acls(bindings).values():
        created.result(60)


def test_scram_over_tls_with_the_least_rights(secured):
    fleet, admin = secured
    wrong = refusal(fleet.command("show", kafka_sasl_password="not-the-password"), 1)
    assert "authentication" in wrong.lower()
    assert "not-the-password" not in wrong

    allow(admin, ResourceType.TOPIC, f"{fleet.name}.", *OWN_TOPIC_RIGHTS)
    allow(admin, ResourceType.TOPIC, fleet.input, "READ")
    doctor = fleet.command("doctor")
    faults = [line.split()[1] for line in doctor.stdout.splitlines() if line.startswith("fault")]
    assert (doctor.returncode, faults) == (1, ["groups:", "transactions:"]), doctor.stdout
    assert "authorization failed" in refusal(fleet.command("run"), 1).lower()

    allow(admin, ResourceType.GROUP, f"{fleet.name}.", "READ", "DELETE")
    allow(admin, ResourceType.TRANSACTIONAL_ID, f"{fleet.name}.", "WRITE")
    fleet.send([insert("a")])
    worker = fleet.start()
    assert centres(fleet.caught_up()) == ["a"]
    doctor = fleet.command("doctor")
    assert doctor.returncode == 0, doctor.stdout
    assert PASSWORD not in doctor.stdout + worker.log + worker.get("/metrics")[1]

    fleet.stop_all()
    assert fleet.command("reset", "--yes").returncode == 0
