import os
import sys
from pathlib import Path
from typing import Any

import click

from worker.cli.compiling import announce_compiling
from worker.cli.options import with_file_flags, with_settings
from worker.errors import UsageError
from worker.logs import say
from worker.settings import Settings

_OUTPUT = click.Path(dir_okay=False, writable=True, path_type=Path)


@click.command(epilog="Example: shoal cluster earthquakes.csv --k 10 --labels labels.csv")
@click.argument("file")
@click.option("--json", "as_json", is_flag=True, help="Print the snapshot as JSON.")
@click.option("--labels", type=_OUTPUT, help="Write each live point's clusters to this CSV file.")
@click.option("--plot", type=_OUTPUT, help="Draw the clusters into this PNG file.")
@with_file_flags
@with_settings("space", "model", "mapping")
def cluster(
    file: str,
    as_json: bool,
    labels: Path | None,
    plot: Path | None,
    file_flags: dict[str, Any],
    settings: Settings,
) -> int:
    """Cluster FILE (- is stdin) as a worker would, with no broker."""
    import orjson

    from worker.cli import clustering
    from worker.cli.tables import print_snapshot

    for output in filter(None, (labels, plot)):
        if not os.access(output.parent, os.W_OK):
            raise UsageError(f"cannot write {output}: its folder is missing or read-only")
        if output.exists() and Path(file).exists() and output.samefile(file):
            raise UsageError(f"{output} is the input file, and would be overwritten")
    if plot:
        from worker.plot import plot_snapshot, require_plottable

        require_plottable(plot)
    announce_compiling(say)
    pipeline, status = clustering.cluster_file(file, settings, file_flags)
    record = pipeline.publish().snapshot
    snapshot = orjson.loads(record)
    # Files first, because a reader that closes the pipe ends the command.
    if labels:
        clustering.save_labels(labels, pipeline, snapshot)
    if plot:
        plot_snapshot(plot, snapshot, *clustering.points_to_plot(pipeline))
    if as_json:
        sys.stdout.buffer.write(record + b"\n")
    else:
        print_snapshot(snapshot)
    return status
