import json
import os
import secrets
import tempfile
from pathlib import Path

import pytest
import yaml

from tests.deploy.image import assemble
from tests.deploy.programs import DEPLOY, compose_command
from tests.requirements import output_of


@pytest.fixture(scope="session")
def services():
    """The compose file's services, as Compose itself reads them."""
    environment = os.environ | {"SHOAL_TOKEN": secrets.token_hex(16)}
    config = output_of(*compose_command(), "config", "--format", "json", env=environment)
    return json.loads(config)["services"]


@pytest.fixture(scope="session")
def manifests():
    return list(yaml.safe_load_all(output_of("kustomize", "build", DEPLOY / "kubernetes")))


@pytest.fixture(scope="session")
def workloads(manifests):
    """The pod of each deployment, by name."""
    deployments = [each for each in manifests if each["kind"] == "Deployment"]
    return {each["metadata"]["name"]: each["spec"]["template"]["spec"] for each in deployments}


@pytest.fixture(scope="session")
def scratch():
    """A folder that the image's user can enter, unlike pytest's own."""
    with tempfile.TemporaryDirectory(prefix="shoal-deploy-") as name:
        Path(name).chmod(0o755)
        yield Path(name).resolve()


@pytest.fixture(scope="session")
def image(scratch, tmp_path_factory):
    """Assembling takes minutes. IMAGE_FOLDER may name one that is assembled already."""
    if folder := os.environ.get("IMAGE_FOLDER"):
        return Path(folder)
    assemble(scratch / "image", source=tmp_path_factory.mktemp("source"))
    return scratch / "image"
