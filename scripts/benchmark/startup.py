"""How long commands take to start, and to compile."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from scripts.benchmark._kafka import released
from scripts.report import Row
from scripts.worker_process import ROOT, SHOAL
from worker.cli.tour import EARTHQUAKES


def rows(data: Path) -> Iterator[Row]:
    cluster = (*SHOAL, "cluster", str(EARTHQUAKES))
    with tempfile.TemporaryDirectory() as cache:
        ours_s = _seconds((*SHOAL, "demo"), cache)
        with released(), tempfile.TemporaryDirectory() as their_cache:
            theirs_s = _seconds((*SHOAL, "demo"), their_cache)
        yield Row(
            "`shoal demo` with an empty kernel cache",
            f"{ours_s:.0f} s, or {ours_s / theirs_s:.2f}× the last release's",
            "≤ 1.1×",
            ours_s <= theirs_s * 1.1,
        )
        for what, command, baseline, most_s in [
            ("`shoal cluster` on the demo file", cluster, "import numba, pyarrow", 3),
            ("`shoal --help`", (*SHOAL, "--help"), "import click", 0.3),
        ]:
            ours_s, base_s = (
                statistics.median(_seconds(each, cache) for _ in range(5))
                for each in (command, (sys.executable, "-c", baseline))
            )
            measured = f"{ours_s:.2f} s ({ours_s / base_s:.1f}× `{baseline}`)"
            yield Row(what, measured, f"< {most_s} s", ours_s < most_s)


def _seconds(command: tuple[str, ...], cache: str) -> float:
    environment = os.environ | {"NUMBA_CACHE_DIR": cache}
    started_s = time.monotonic()
    subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, check=True)
    return time.monotonic() - started_s
