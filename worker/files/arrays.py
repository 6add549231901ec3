"""NumPy's .npy files: a point, or a trajectory, in each row."""

from tokenize import TokenError

import numpy as np

from algorithms.core.arrays import Ragged
from algorithms.core.metric import MAX_DIMENSIONS, MAX_VERTICES
from worker.config.settings import Settings
from worker.decode import reasons
from worker.decode.fields import Paths
from worker.decode.points import RawPoints, narrowed
from worker.decode.validation import RawColumns
from worker.errors import UsageError
from worker.files.schema import ColumnHeader, FileSchema, SchemaAndBatches, metric_of
from worker.files.source import BATCH_BYTES, BATCH_ROWS, FileSource


def read_array(source: FileSource, settings: Settings) -> SchemaAndBatches:
    if named := dict(settings.mapping().named_fields()):
        raise UsageError(f"an array has no fields for {', '.join(named)} to name")
    try:
        array = np.load(source.seekable_path(), mmap_mode="r", allow_pickle=False)
    except (ValueError, TypeError, SyntaxError, TokenError):
        raise UsageError("the array is cut short, damaged, or holds Python objects") from None
    if array.dtype.kind not in "fiu" or not 1 <= array.ndim <= 3:
        raise UsageError("the array must hold real numbers, with a point in each row")
    array = array[:, None] if array.ndim == 1 else array
    names = [str(number + 1) for number in range(min(array.shape[-1], MAX_DIMENSIONS + 1))]
    chosen = ColumnHeader(names).resolve_all(settings.file.columns or (), "columns") or names
    metric = metric_of(settings, False, len(chosen))
    if metric.has_paths != (array.ndim == 3):
        raise UsageError(
            f"{metric.name} needs an array with 3 axes: trajectories, vertices and coordinates"
            if metric.has_paths
            else "an array with 3 axes holds trajectories: set metric to geo-hausdorff or hausdorff"
        )
    if metric.dimensions != len(chosen):
        raise UsageError(f"the points have {len(chosen)} coordinates, not {metric.dimensions}")
    if metric.has_paths and not 1 <= array.shape[1] <= MAX_VERTICES:
        raise UsageError(reasons.WRONG_LENGTH)
    axes = [int(name) - 1 for name in chosen] if settings.file.columns else slice(None)
    source.row_count = len(array)
    step = max(1, min(BATCH_ROWS, BATCH_BYTES // max(array[:1].nbytes, 1)))

    def batch(start: int) -> RawColumns:
        part = array[start : start + step][..., axes]
        vertices = narrowed(part, metric).reshape(-1, metric.dimensions)
        points = Ragged.of_lengths(vertices, np.full(len(part), len(vertices) // len(part)))
        return RawColumns(np.arange(len(part)) + start + 1, RawPoints(points, {}))

    paths = Paths.none()._replace(coordinates=tuple(chosen))
    return FileSchema(metric, paths), map(batch, range(0, len(array), step))
