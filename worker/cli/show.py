import sys

import click

from worker.cli.connection import connected
from worker.cli.options import with_settings
from worker.cli.signals import stop_on_signals
from worker.errors import ShoalError
from worker.settings import Settings


@click.command(epilog="Example: shoal show --follow")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, one snapshot a line.")
@click.option("--follow", is_flag=True, help="Go on to print each new snapshot.")
@with_settings("kafka")
def show(as_json: bool, follow: bool, settings: Settings) -> None:
    """Print the newest snapshot."""
    from worker.kafka.watching import follow_snapshots, newest_snapshot

    with connected(settings, "reading snapshots") as (clients, admin):
        if follow:
            for record in follow_snapshots(clients, admin, stop_on_signals()):
                _print(record, as_json)
        elif (newest := newest_snapshot(clients, admin)) and newest.value:
            _print(newest.value, as_json)
        else:
            raise ShoalError(f"{clients.names.snapshots} has no snapshot yet: is a worker running?")


def _print(record: bytes, as_json: bool) -> None:
    import orjson

    from worker.cli.tables import print_snapshot

    if as_json:
        sys.stdout.buffer.write(record + b"\n")
        sys.stdout.flush()
    else:
        print_snapshot(orjson.loads(record))
