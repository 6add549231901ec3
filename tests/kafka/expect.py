"""What the broker tests compare against."""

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
