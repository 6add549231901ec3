"""SCRAM over TLS, with no more rights than docs/operations.md lists, and with fewer."""

import re
import subprocess

import orjson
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
from tests.worker.expect import refusal

PASSWORD = "correct-horse-battery"
OWN_TOPIC_RIGHTS = ("CREATE", "READ", "WRITE", "DELETE", "DESCRIBE_CONFIGS", "ALTER_CONFIGS")


@pytest.fixture
def secured(new_broker, new_fleet, tmp_path):
    """A Shoal whose commands use the secure listener, and an admin on the plain one."""
    key = tmp_path / "key"
    certificate = tmp_path / "crt"
    address = f"{HOST}:{free_port()}"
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
    anywhere = "*"
    pattern = ResourcePatternType.PREFIXED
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


def run_as_operator(fleet, printed):
    """Does what the printed kafka-topics.sh and kafka-configs.sh commands would."""
    created = r"--create --topic (\S+) --partitions (\d+) --replication-factor (\d+)(.*)"
    for topic, partitions, replicas, rest in re.findall(created, printed):
        config = dict(re.findall(r"--config (\S+)=(\S+)", rest))
        fleet.admin.create(topic, int(partitions), int(replicas), config)
    for topic, pairs in re.findall(r"--alter --topic (\S+) --add-config (\S+)", printed):
        fleet.admin.alter(topic, dict(pair.split("=") for pair in pairs.split(",")))


def test_topics_that_an_operator_makes_and_rights_that_are_missing(secured):
    fleet, admin = secured
    own = f"{fleet.name}."
    allow(admin, ResourceType.TOPIC, own, "READ", "WRITE", "DESCRIBE_CONFIGS")
    allow(admin, ResourceType.TOPIC, fleet.input, "READ", "WRITE")
    allow(admin, ResourceType.GROUP, own, "READ")
    allow(admin, ResourceType.TRANSACTIONAL_ID, own, "WRITE")
    assert "`shoal doctor` prints what to create" in refusal(fleet.command("run"), 2)
    run_as_operator(fleet, fleet.command("doctor").stdout)

    fleet.admin.alter(fleet.names.routed, {"retention.ms": "86400000"})
    doctor = fleet.command("doctor")
    assert f"{fleet.names.routed} needs retention.ms=-1" in doctor.stdout
    assert "refuses DeleteRecords" in doctor.stdout
    run_as_operator(fleet, doctor.stdout)
    assert "set erase-within = none" in refusal(fleet.command("run"), 2)

    fleet.send([insert("a"), insert("b", (5, 5))])
    allow(admin, ResourceType.TOPIC, fleet.names.snapshots, "ALTER_CONFIGS")
    worker = fleet.start(erase_within="none")
    fleet.caught_up()
    receipt = orjson.loads(fleet.command("forget", "--id", "a", "--wait").stdout)
    assert (receipt["removed"], receipt["erased_by"]) == (1, None)
    assert "refuses DeleteRecords" in worker.log
    fleet.wait_for(lambda: "kafka-delete-records.sh" in worker.log, "the offsets to trim to")
    assert fleet.admin.topic_config(fleet.names.snapshots)["retention.ms"] == "86400000"
    fleet.stop_all()

    allow(admin, ResourceType.TOPIC, own, "DELETE")
    assert "must create" in refusal(fleet.command("reshard", "--yes", shards=2), 2)
    allow(admin, ResourceType.TOPIC, own, "CREATE")
    assert "DELETE on the group" in refusal(fleet.command("reshard", "--yes", shards=2), 2)
    fleet.send([insert("c", (9, 9))])
    fleet.start()
    assert sorted(centres(fleet.caught_up())) == ["b", "c"]
    doctor = fleet.command("doctor")
    assert doctor.returncode == 0, doctor.stdout
