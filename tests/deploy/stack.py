"""The compose file's services as plain processes. Only hosts, ports and paths are changed."""

import json
import math
import re
import shutil
import subprocess
import urllib.parse
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import yaml

from scripts.local_broker import HOST, LocalBroker, free_port
from scripts.worker_process import wait_for
from tests.deploy.image import Container
from tests.deploy.programs import DEPLOY
from tests.requirements import require

# scripts/kafka sets the broker's own addresses and folder.
PLACEMENT = re.compile("LISTENER|VOTERS|LOG_DIRS")
ADDRESS = re.compile(r"\b([a-z][\w-]*|0\.0\.0\.0|127\.0\.0\.1):(\d{4,5})\b")
DATA_SOURCES = DEPLOY / "grafana/provisioning/datasources/prometheus.yaml"


class Stack(ExitStack):
    """All services but Grafana."""

    def __init__(self, services, image, folder):
        super().__init__()
        require("java", "mvn", "prometheus")
        self.services = services
        self._folder = folder
        self.containers = {
            name: Container(image, folder) for name, each in services.items() if "build" in each
        }
        settings = services["kafka"]["environment"]
        properties = {
            key.removeprefix("KAFKA_").lower().replace("_", "."): value
            for key, value in settings.items()
            if not PLACEMENT.search(key)
        }
        self.broker = LocalBroker(folder / "kafka", properties)
        advertised = re.search(r"//(kafka:\d+)", settings["KAFKA_ADVERTISED_LISTENERS"])[1]
        self._addresses = {advertised: self.broker.bootstrap} | {
            f"{name}:{port}": f"{HOST}:{free_port()}"
            for name, service in services.items()
            for port in re.findall(r"0\.0\.0\.0:(\d+)", json.dumps(service))
        }
        self._processes = {}

    def start(self):
        self.enter_context(self.broker)
        for name in (*self.containers, "prometheus"):
            self._start(name)

    def local(self, text, service=None):
        """`text` with loopback addresses. Raises KeyError for one where nothing would listen."""

        def swap(found):
            host, port = found.groups()
            return self._addresses[f"{service if host[0].isdigit() else host}:{port}"]

        return ADDRESS.sub(swap, text)

    def run_in(self, name, *command):
        """Like `docker compose exec`."""
        arguments = [self.local(argument, name) for argument in command]
        return self.containers[name].run(*arguments, **self._variables(name))

    def log(self, name):
        return (self._folder / f"{name}.log").read_text()

    def get(self, url, **headers):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(urllib.request.Request(self.local(url), headers=headers)) as response:
            return response.read().decode()

    def ask_prometheus(self, path, **parameters):
        """At the address that Grafana is given."""
        url = yaml.safe_load(DATA_SOURCES.read_text())["datasources"][0]["url"]
        answer = self.get(f"{url}/api/v1/{path}?{urllib.parse.urlencode(parameters)}")
        return json.loads(answer)["data"]

    def query(self, expression):
        """The labels and value of each series that has a number."""
        result = self.ask_prometheus("query", query=expression)["result"]
        series = [(each["metric"], float(each["value"][1])) for each in result]
        return [(labels, value) for labels, value in series if math.isfinite(value)]

    def wait_for(self, look, what):
        """Fails at once, with its log, if a service ends meanwhile."""

        def look_while_running():
            for name, process in self._processes.items():
                assert process.poll() is None, f"{name} ended:\n{self.log(name)}"
            try:
                return look()
            except OSError as error:
                if isinstance(getattr(error, "reason", None), ConnectionRefusedError):
                    return None
                if getattr(error, "code", None) == 503:
                    return None
                raise

        return wait_for(look_while_running, what, patience_s=240)

    def _variables(self, name):
        variables = self.services[name].get("environment", {})
        return {key: self.local(text, name) for key, text in variables.items()}

    def _start(self, name):
        service = self.services[name]
        container = self.containers.get(name)
        program = service["entrypoint"] or ["shoal" if container else name]
        paths = {each["target"]: self._mount(name, each) for each in service.get("volumes", ())}
        command = [
            re.sub(r"(?:^|(?<==))/.+", lambda path: _moved(path[0], paths), self.local(part, name))
            for part in (*program, *service["command"])
        ]
        options = container.options(**self._variables(name)) if container else {}
        with (self._folder / f"{name}.log").open("wb") as log:
            process = subprocess.Popen(command, stdout=log, stderr=subprocess.STDOUT, **options)
        self._processes[name] = self.enter_context(process)
        self.callback(process.kill)

    def _mount(self, name, volume):
        copy = self._folder / f"{name}-{volume['type']}-{Path(volume['target']).name}"
        if volume["type"] == "bind":
            source = Path(volume["source"])
            (shutil.copytree if source.is_dir() else shutil.copyfile)(source, copy)
            for config in copy.glob("*.yml"):
                config.write_text(self.local(config.read_text()))
        return copy


def _moved(path, mounts):
    (target,) = (target for target in mounts if Path(path).is_relative_to(target))
    return str(mounts[target] / Path(path).relative_to(target))
