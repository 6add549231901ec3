"""The files under deploy/, and the command that reads the compose file."""

import shutil
import subprocess

from scripts.worker_process import ROOT
from tests.requirements import require

DEPLOY = ROOT / "deploy"


def compose_command():
    """Docker's plugin, or else the same program on its own."""
    plugin = ["docker", "compose"]
    has_plugin = shutil.which("docker") and not (
        subprocess.run([*plugin, "version"], capture_output=True).returncode
    )
    command = plugin if has_plugin else ["docker-compose"]
    require(command[0])
    return [*command, "--file", DEPLOY / "compose.yaml"]
