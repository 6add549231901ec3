"""Small snapshots, written out as literals."""

from datetime import UTC, datetime, timedelta

HTML_ID = '<img src=x onerror="document.title=1"><b>bold</b>'
TOKYO, FIJI, ARCTIC = [139.7, 35.7], [179.5, -17.0], [20.0, 85.0]


def snapshot(metric="geo", dimensions=2, age_s=0, **fields):
    published = datetime.now(UTC) - timedelta(seconds=age_s)
    return {
        "schema": 1,
        "sequence": 7,
        "published_at": published.strftime("%Y-%m-%dT%H:%M:%SZ"),
        "event_time": None,
        "metric": metric,
        "dimensions": dimensions,
        "shards": 1,
        "points": 1234,
        "offsets": {},
        **fields,
    }


def kcenter(centres, radius):
    """`centres` maps ids to points."""
    return {
        "radius": radius,
        "lower_bound": radius / 1.761,
        "ratio": 1.761 if radius else 1,
        "witnesses": [f"w{n}" for n in range(len(centres) + 1)] if radius else [],
        "clusters": [
            {"id": name, "center": center, "size": 10, "radius": radius}
            for name, center in sorted(centres.items())
        ],
    }


def denstream(hotspots, radius):
    """`hotspots` maps labels to the centres of their micro-clusters."""
    clusters = [
        {
            "label": label,
            "center": centres[0],
            "weight": 20.0 * len(centres),
            "micro_clusters": [
                {"center": c, "radius": radius / 2, "weight": 20.0} for c in centres
            ],
        }
        for label, centres in hotspots.items()
    ]
    return {"radius": radius, "reach": 3, "omitted": 0, "clusters": clusters}


def kmeans(centres):
    clusters = [{"label": n, "center": center, "size": 10} for n, center in enumerate(centres)]
    return {"cost": 1.0, "clusters": clusters}


def world(**fields):
    """All three models, with circles over the antimeridian and the North Pole."""
    sections = {
        "kcenter": kcenter({HTML_ID: TOKYO, "fiji": FIJI, "arctic": ARCTIC}, 2_712_000.0),
        "denstream": denstream({3: [[-120.0, 36.0], [-120.5, 36.0]]}, 25_000),
        "kmeans": kmeans([[100.0, 0.0], [-70.0, -30.0]]),
    }
    return snapshot(**{**sections, **fields})


def trips():
    paths = {"over": [[179.0, 10.0], [-179.0, 12.0]], "still": [[170.0, 0.0]]}
    return snapshot("geo-hausdorff", kcenter=kcenter(paths, 50_000.0))


def embeddings(dimensions=8):
    basis = [[float(axis == n) for axis in range(dimensions)] for n in range(3)]
    return snapshot(
        "cosine",
        dimensions,
        kcenter=kcenter(dict(zip("abc", basis, strict=True)), 0.4),
        denstream=denstream({0: basis[:1]}, 0.1),
        kmeans=kmeans(basis),
    )


def plane(scale=1.0):
    centres = {"origin": [0.0, 0.0], "east": [10 * scale, 0.0], "north": [0.0, 10 * scale]}
    return snapshot("euclidean", kcenter=kcenter(centres, 3 * scale))


def empty():
    return snapshot(points=0, kcenter=kcenter({}, 0), denstream=denstream({}, 1), kmeans=kmeans([]))
