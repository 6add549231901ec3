import io
import os
import signal
import sys
from typing import NamedTuple

import pytest

from worker.cli import main


class Done(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def shoal(monkeypatch, capfd, tmp_path):
    """Runs the command in this process, in an empty folder. Any traceback fails the test."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("SHOAL_")]:
        monkeypatch.delenv(name)

    monkeypatch.setattr(signal, "signal", lambda *_: None)  # The handlers stay pytest's.

    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["shoal", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(stdin))))
        with pytest.raises(SystemExit) as ending:
            main()
        return Done(ending.value.code or 0, *capfd.readouterr())

    return run
