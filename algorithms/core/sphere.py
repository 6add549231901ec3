"""Discs on the Earth, laid flat in longitude and latitude."""

from collections.abc import Sequence

import numpy as np
import shapely
from shapely.affinity import translate
from shapely.geometry.base import BaseGeometry

from algorithms.core.arrays import Array
from algorithms.core.metric import EARTH_RADIUS_M

_DECIMALS = 8  # Of a degree: about a millimetre.
_GRID = 10.0**-_DECIMALS
_WORLD = shapely.box(-180, -90, 180, 90)
_BEARINGS = np.linspace(0, np.pi, 65)
_FEW_BEARINGS = np.linspace(0, 2 * np.pi, 24, endpoint=False)


def eastern_rim(latitude: float, radius_m: float) -> Array:
    """The eastern half of a circle about (0, `latitude`), from north to south."""
    return _rim(np.radians(latitude), min(radius_m / EARTH_RADIUS_M, np.pi), _BEARINGS)


def disc(center: Sequence[float], radius_m: float) -> BaseGeometry:
    """All places within `radius_m` of `center`, cut at the antimeridian."""
    longitude, latitude = center
    east = eastern_rim(latitude, radius_m)
    # Where the rim passes beyond a pole, the disc holds every longitude from there to the pole.
    if east[0, 0] > 90:
        east = np.vstack([(180, 90), (180, east[0, 1]), east[1:]])
    if east[-1, 0] > 90:
        east = np.vstack([east[:-1], (180, east[-1, 1]), (180, -90)])
    outline = shapely.Polygon(np.vstack([east, east[::-1] * (-1, 1)]))
    whole = shapely.make_valid(outline, method="structure", keep_collapsed=False)
    turns = [translate(whole, round(longitude, _DECIMALS) + turn) for turn in (-360, 0, 360)]
    parts = shapely.get_parts(shapely.intersection(turns, _WORLD, grid_size=_GRID))
    areas = parts[shapely.area(parts) > 0]
    return shapely.orient_polygons(shapely.union_all(areas, grid_size=_GRID))


def union_of_discs(centers: Array, radii_m: Array) -> BaseGeometry:
    """All places in any of the discs, cut at the antimeridian.

    A disc far from it and from the poles is drawn with 24 corners, which is much faster.
    """
    latitudes = np.radians(centers[:, 1:])
    angles = radii_m[:, None] / EARTH_RADIUS_M
    rims = _rim(latitudes, angles, _FEW_BEARINGS)
    rims[..., 0] += centers[:, :1]
    is_plain = (np.abs(latitudes) + 4 * angles < np.pi / 2)[:, 0]
    is_plain &= np.abs(rims[..., 0]).max(axis=1) < 180
    others = map(disc, centers[~is_plain].tolist(), radii_m[~is_plain].tolist())
    union = shapely.union_all([*np.asarray(shapely.polygons(rims[is_plain])), *others])
    return shapely.orient_polygons(shapely.set_precision(union, _GRID))


def _rim(latitude: Array, angle: Array | float, bearings: Array) -> Array:
    """The places at an angle from (0, `latitude`). It takes radians, and gives degrees."""
    north = np.sin(angle) * np.cos(bearings)
    x = np.cos(angle) * np.cos(latitude) - north * np.sin(latitude)
    y = np.sin(angle) * np.sin(bearings)
    z = np.cos(angle) * np.sin(latitude) + north * np.cos(latitude)
    return np.degrees(np.stack([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))], axis=-1))
