"""Compiling the broker plug-ins in this directory."""

import os
import subprocess
from pathlib import Path

from scripts.local_broker import SCRIPT, LocalBroker
from tests.requirements import require


def kafka_jars():
    """The folder into which scripts/kafka fetches its jars."""
    pom = SCRIPT.with_suffix(".pom.xml").read_bytes()
    checksum = int(subprocess.check_output(["cksum"], input=pom).split()[0])
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "shoal" / f"kafka-{checksum}" / "jars"


def compiled_plugins(directory):
    """Compiles against the jars of scripts/kafka."""
    require("java", "javac", "mvn")
    jars = kafka_jars()
    if not jars.exists():
        with LocalBroker(directory / "fetching"):  # Its first start fetches them.
            pass
    sources = Path(__file__).parent.glob("*.java")
    subprocess.run(["javac", "-cp", jars / "*", "-d", directory, *sources], check=True)
    return directory
