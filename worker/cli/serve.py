import click

from worker import logs
from worker.cli.connection import connected
from worker.cli.options import with_settings
from worker.cli.signals import stop_on_signals
from worker.settings import Settings


@click.command(epilog="Example: shoal serve --listen 127.0.0.1:8080")
@with_settings("kafka", "web")
def serve(settings: Settings) -> None:
    """Serve a live map and a read-only API of the newest snapshot."""
    stop = stop_on_signals()
    from worker.kafka.watching import SnapshotFeed
    from worker.web import Site

    feed = SnapshotFeed()
    site = Site(lambda: feed.newest, settings.listen, settings.token)
    with connected(settings, "reading snapshots") as (clients, admin):
        logs.info("serving", url=site.url)
        with feed.following(clients, admin, stop):
            site.serve(stop)
