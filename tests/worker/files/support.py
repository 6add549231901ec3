"""Reads a file into plain values that tests can compare."""

from tests.worker.decode.support import NOW_US, outcomes
from worker.cli.options import settings_of
from worker.files import EventFile


def read(path, **flags):
    """The file, and the event or the reject of each of its rows."""
    found = {}
    with EventFile(str(path), settings_of(**flags), NOW_US) as file:
        for batch in file:
            found |= outcomes(batch, file.metric)
    return file, found
