"""What the broker tests compare against."""

import re
from contextlib import suppress

import orjson

from tests.events import write_events


def clustered(fleet, events, **changes):
    """The snapshot of `shoal cluster` under the fleet's settings."""
    file = write_events(fleet.directory / "all.jsonl", events)
    done = fleet.command("cluster", file, "--json", **changes)
    assert done.returncode == 0, done.stderr
    return orjson.loads(done.stdout)


def refusal(done, status):
    """The one line with which a command ended."""
    lines = [line for line in done.stderr.splitlines() if " info " not in line]
    assert (done.returncode, len(lines)) == (status, 1), done.stderr
    return lines[0]


def exported(fleet, *arguments):
    """The points that `shoal export` lists."""
    done = fleet.command("export", "-", *arguments)
    assert done.returncode == 0, done.stderr
    return list(map(orjson.loads, done.stdout.splitlines()))


def trim_input(fleet):
    fleet.admin.trim(fleet.input_ends())


def files_with(needles, folders):
    """By needle, the topics that have it in a file. Shoal does not compress."""
    found = {needle: set() for needle in needles}
    for folder in folders:
        with suppress(FileNotFoundError):
            for file in folder.iterdir():
                with suppress(FileNotFoundError):
                    data = file.read_bytes()
                    for needle in (needle for needle in needles if needle in data):
                        found[needle].add(re.search(r"\.(\w+)-\d+|$", folder.name)[1] or "input")
    return found
