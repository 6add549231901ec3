"""How a model presents itself.

The terminal's tables, GeoJSON, the plot and the map's page name no model. They show each section
of a snapshot as the `Presentation` of its model says, so a new model appears in all of them.
"""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from worker.models import MODEL_NAMES, model_class

# How clusters are drawn. Later shapes lie on top of earlier ones.
#
# outline  Hotspots: the area of a cluster's `micro_clusters`. These are the clusters that `--sort`
#          orders, `--hotspot` selects, and the page lists the changes of.
# circle   The filled circle of a cluster's `radius`.
# dot      A dot at a cluster's centre.
# cover    Representatives: a dot in a faint circle of its `radius`. The section's `radius`,
#          `ratio`, `lower_bound`, `outliers` and `witnesses` are put in words as a guarantee.
Shape = Literal["outline", "circle", "dot", "cover"]

# What a column holds, which decides how it is written. `points` counts the points or paths of a
# cluster. A `length` is rounded up, a `time` is in ISO 8601, and a `growth` is a share a minute.
Kind = Literal["points", "count", "number", "length", "time", "growth"]


def _cluster_count(section: dict[str, Any], metric: str) -> str:
    return f"{len(section['clusters']):,}"


class Presentation(NamedTuple):
    """How a model's section is shown. A cluster's label or id, its centre and its examples are
    shown without being named here."""

    title: str  # What the clusters are called, such as "Hotspots".
    method: str  # The algorithm, such as "DenStream".
    noun: str = "Cluster"  # What comes before a label, as in "Hotspot 3".
    # The terminal's line of summary, from the section and the name of the metric.
    summary: Callable[[dict[str, Any], str], str] = _cluster_count
    # The page's sentence about the clusters. `{point}` stands for "point" or "path".
    description: str = ""
    # The fields that tables list. The first one orders the clusters, largest first, and sizes dots.
    columns: Mapping[str, Kind] = {}
    # The page's details of one cluster, by heading, in which `{field}` stands for a column's value.
    # Without them, each column has a line.
    details: Mapping[str, str] | None = None
    shape: Shape = "dot"
    page_colour: str = "light-dark(#a8326e, #ff8cc0)"  # In CSS.
    plot_colour: str = "#d6408b"


def presentation_of(name: str) -> Presentation:
    return model_class(name).presentation or Presentation(name.capitalize(), method=name)


def presentations(snapshot: Mapping[str, Any]) -> dict[str, Presentation]:
    """The presentation of each model that has a section in the snapshot, by name."""
    return {name: presentation_of(name) for name in MODEL_NAMES if name in snapshot}


def hotspot_model() -> str:
    """The name of the model whose clusters are the hotspots."""
    return next(name for name in MODEL_NAMES if presentation_of(name).shape == "outline")
