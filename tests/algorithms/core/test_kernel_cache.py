"""Which edits make a kernel compile again."""

import os
import subprocess
import sys

from scripts.worker_process import ROOT

SOURCES = {
    "constants.py": "FACTOR = 2\n",
    "callees.py": """
from typing import NamedTuple
from algorithms.core.compiled import step
from sample.constants import FACTOR

class Pair(NamedTuple):
    first: int
    second: int

@step
def scaled(value):
    "A callee."
    return value * FACTOR
""",
    "kernels.py": """
from algorithms.core.compiled import loop
from sample import callees

@loop
def total(pair):
    "A kernel."
    return callees.scaled(pair.first) + pair.second
""",
}
RUN = """
from sample.callees import Pair
from sample.kernels import total
print(total(Pair(first=10, second=1)), "compiled" if total.stats.cache_misses else "cached")
"""


def test_only_edits_that_change_the_machine_code_recompile(tmp_path):
    def run(install, old="", new=""):
        package = tmp_path / install / "sample"
        package.mkdir(parents=True)
        for name, source in SOURCES.items():
            (package / name).write_text(source.replace(old, new))
        variables = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": str(ROOT)}
        return subprocess.check_output(
            [sys.executable, "-c", RUN], cwd=package.parent, env=os.environ | variables, text=True
        ).strip()

    assert run("first") == "21 compiled"
    assert run("docstrings", '    "A ', '\n    "Another ') == "21 cached"
    assert run("constant", "FACTOR = 2", "FACTOR = 3") == "31 compiled"
    assert run("callee", "value * FACTOR", "value + FACTOR") == "13 compiled"
    assert run("fields", "first: int\n    second", "second: int\n    first") == "21 compiled"
