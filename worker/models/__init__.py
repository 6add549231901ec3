"""The models that a worker can run. Each has a package here, with its settings and its adapter.

An adapter is imported on first use, because it imports numba, and `--help` must be quick.
"""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from worker.models.model import Model

MODEL_NAMES = ("kcenter", "denstream", "kmeans", "surge")


def settings_class(name: str) -> type:
    return import_module(f"{__name__}.{name}").SETTINGS


@cache
def model_class(name: str) -> type["Model"]:
    return import_module(f"{__name__}.{name}.adapter").MODEL
