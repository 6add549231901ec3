"""The picture of `shoal cluster --plot`. It imports matplotlib late, because that is an extra."""

import importlib.util
from pathlib import Path
from typing import Any

from algorithms.core.arrays import Array, Ragged
from worker.errors import UsageError


def require_plottable(path: Path) -> None:
    """Raise UsageError before any work is done, if the picture could not be drawn."""
    if importlib.util.find_spec("matplotlib") is None:
        raise UsageError("--plot needs matplotlib (Shoal's `plot` extra): pip install matplotlib")
    from matplotlib.backend_bases import FigureCanvasBase

    if _format_of(path) not in FigureCanvasBase.get_supported_filetypes():
        raise UsageError(f"can't draw a {path.suffix} file: name it .png, .svg or .pdf")


def plot_snapshot(path: Path, snapshot: dict[str, Any], points: Ragged, labels: Array) -> None:
    from worker.plot.picture import figure_of

    figure = figure_of(snapshot, points, labels)
    try:
        figure.savefig(path, format=_format_of(path), dpi=130, bbox_inches="tight", pad_inches=0.2)
    except OSError as error:
        raise UsageError(f"can't write {path}: {error.strerror}") from None


def _format_of(path: Path) -> str:
    return path.suffix[1:].lower() or "png"
