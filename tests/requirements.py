"""Outside programs, and what a test does when one is missing."""

import os
import shutil
import subprocess

import pytest


def unavailable(reason):
    """Skips the test, except under CI, where a skip would pass for a success."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def require(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        unavailable(f"needs {' and '.join(missing)} on PATH")


def output_of(*command, **options):
    require(command[0])
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
