"""Which columns of a file hold which part of an event, and under which metric."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from algorithms.metric import Metric
from worker.errors import as_usage_error
from worker.formats.drafts import Drafts
from worker.formats.files.headings import listed
from worker.formats.files.options import FileOptions
from worker.formats.paths import Paths

NOTHING = Paths(op=None, id=None, subject=None, time=None, request=None, point=None)


class Layout(NamedTuple):
    metric: Metric
    paths: Paths
    clock: str | None = None  # The time of day, where `paths.time` is only the date.
    has_event_times: bool = False  # They follow the rules for records, not a spreadsheet's.

    @property
    def has_ids(self) -> bool:
        """False if rows are to be numbered. A file with no points has nothing to number."""
        paths = self.paths
        return paths.id is not None or not (paths.point or paths.coordinates)

    def __str__(self) -> str:
        metric, paths = self.metric, self.paths
        size = "" if metric.is_geo else f" in {metric.dimensions} dimensions"
        parts = [f"metric {metric.name}{size}"]
        if paths.coordinates and metric.is_geo:
            parts += map("{} from {!r}".format, ("longitude", "latitude"), paths.coordinates)
        elif paths.coordinates or paths.point:
            parts.append(f"points from {listed(paths.coordinates or [paths.point or ''])}")
        sources = {
            "ids": [paths.id],
            "subjects": [paths.subject],
            "times": [paths.time, self.clock],
            "ops": [paths.op],
            "deletes": [paths.flag],
        }
        for part, names in sources.items():
            if names[0]:
                parts.append(f"{part} from {listed(filter(None, names))}")
        return "; ".join(parts if self.has_ids else [*parts, "rows numbered from 1"])


class Contents(NamedTuple):
    """What the reader of a format makes of a file."""

    layout: Layout
    batches: Iterator[Drafts]
    progress: Callable[[], float | None]


def metric_of(options: FileOptions, is_geo: bool, dimensions: int | None) -> Metric:
    name = options.metric or ("geo" if is_geo else "euclidean")
    found = None if name.startswith("geo") else dimensions
    with as_usage_error():
        return Metric(name, options.dimensions or found or 2)
