"""HTTP on the newest snapshot: a live map, GeoJSON, and the clusters of new points."""

from worker.web.routes import Site, Source

__all__ = ["Site", "Source"]
