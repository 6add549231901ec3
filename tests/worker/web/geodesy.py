import numpy as np

from algorithms.core.metric import EARTH_RADIUS_M


def great_circle(first, second):
    """Metres, by the haversine formula. Either may be many places."""
    (lon1, lat1) = np.radians(first).T
    (lon2, lat2) = np.radians(second).T
    across = np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    haversine = np.sin((lat2 - lat1) / 2) ** 2 + across
    return 2 * EARTH_RADIUS_M * np.arcsin(np.sqrt(np.minimum(haversine, 1)))
