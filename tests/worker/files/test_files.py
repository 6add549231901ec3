"""JSON Lines, GeoJSON, Parquet and .npy files, and the file of labels."""

import csv
import gzip
import json
import random
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from algorithms.core.metric import Metric
from tests.worker.decode.support import GEO, NOW_US, TEN_O_CLOCK_US, Event
from tests.worker.files.support import read
from worker.cli.options import settings_of
from worker.decode import reasons
from worker.errors import UsageError
from worker.events import Reject
from worker.files import EventFile, source
from worker.files.export import write_labels

TRIALS = 120
TS = "2026-01-05T10:00:00Z"
INSERTED = Event("insert", "p1", [13.405, 52.52], "u7", TEN_O_CLOCK_US)
INSERT = {"id": "p1", "point": INSERTED.point, "ts": TS, "subject": "u7"}
FEATURE = {
    "type": "Feature",
    "geometry": {"type": "Point", "coordinates": [13.405, 52.52, 34]},
    "properties": {"ID": "p1", "time": TS, "subject": "u7", "mag": 4.5},
}
COLLECTION = {"type": "FeatureCollection", "features": [FEATURE, FEATURE | {"geometry": None}]}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "input"


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_json_lines(path, pack):
    text = lines({"op": "delete", "id": 1}, INSERT) + "\n{oops\n" + lines({"op": "forget", "id": 2})
    path.write_bytes(pack(text.replace("\n", "\r\n").encode("utf-8-sig")))
    file, found = read(path)
    assert file.metric == Metric("euclidean", 2)
    assert found == {
        1: Event("delete", "1", time_us=NOW_US),
        2: INSERTED,
        4: Reject(4, reasons.NOT_JSON, True),
        5: Event("forget", "2", time_us=NOW_US),
    }


def test_json_lines_in_their_own_shape(path):
    path.write_text(lines({"key": "p1", "by": {"id": "u7"}, "Lat": 52.52, "Lon": 13.405, "ts": TS}))
    file, found = read(path, id_field="key", subject_field="by.id")
    assert (file.metric, found) == (GEO, {1: INSERTED})


def test_a_field_named_features_does_not_make_a_collection(path):
    path.write_text(lines(INSERT | {"features": [{"x": 1, "y": 2}]}))
    assert read(path)[1] == {1: INSERTED}


def test_saved_change_events(path):
    path.write_text(lines({"op": "c", "after": INSERT}, {"op": "d", "before": {"id": "p1"}}))
    assert read(path, format="debezium")[1] == {
        1: INSERTED,
        2: Event("delete", "p1", time_us=NOW_US),
    }
    assert {reject.cause for reject in read(path)[1].values()} == {reasons.NEEDS_DEBEZIUM}


def test_fields_that_the_first_records_lack(path, monkeypatch):
    monkeypatch.setattr(source, "BATCH_ROWS", 10)
    path.write_text(lines(*[{"id": 1, "point": [1, 2]}] * 30, INSERT))
    file, found = read(path)
    assert (file.has_times, found[31]) == (True, INSERTED)


def test_a_file_is_read_in_a_stream(path, monkeypatch):
    monkeypatch.setattr(source, "BATCH_ROWS", 100)
    path.write_text(lines(INSERT) * 20_000)
    with EventFile(str(path), settings_of()) as file:
        assert len(next(iter(file)).events) == 100
        assert file.progress() < 0.2


def test_a_line_past_the_limit_costs_only_itself(path):
    path.write_text(lines(INSERT, INSERT | {"note": "x" * 2 * reasons.MAX_RECORD_BYTES}, INSERT))
    assert read(path)[1] == {1: INSERTED, 2: Reject(2, reasons.TOO_LARGE, True), 3: INSERTED}


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(COLLECTION),
        "\ufeff" + json.dumps(COLLECTION, indent=2, sort_keys=True),
        json.dumps({"name": "posts", **COLLECTION}).replace(", ", ",\n"),
        json.dumps(COLLECTION["features"]),
        lines(*COLLECTION["features"]),
        "".join("\x1e" + lines(feature) for feature in COLLECTION["features"]),
    ],
)
def test_geojson(path, text):
    path.write_text(text, "utf-8")
    file, found = read(path)
    assert (file.metric, found[1], found[2][:2]) == (GEO, INSERTED, ("null point", "p1"))


def test_geojson_lines_need_a_metric_for_trajectories(path):
    line = {"type": "LineString", "coordinates": [[1, 2], [3, 4]]}
    path.write_text(json.dumps(COLLECTION | {"features": [FEATURE | {"geometry": line}]}))
    with pytest.raises(UsageError, match="set metric to geo-hausdorff"):
        read(path)
    assert read(path, metric="geo-hausdorff")[1][1].point == line["coordinates"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(COLLECTION)[:-20], "not valid, or is cut short, after record 1"),
        ("// posts\n" + json.dumps(COLLECTION), "not valid"),
        ('[{"a":' + "[" * 1_000_000, "nested more than 1024 deep"),
    ],
    ids=lambda text: text[:20],
)
def test_unusable_json(path, text, message):
    path.write_text(text)
    with pytest.raises(UsageError, match=message):
        read(path)


def test_parquet(path):
    table = {
        "ID": pa.array([2**64 - 1, 2], pa.uint64()),
        "user": [{"id": 7}, None],
        "time": pa.array([datetime(2026, 1, 5, 10)] * 2, pa.timestamp("ns", "+01:00")),
        "Latitude": pa.array([52.5, None], pa.float32()),
        "Longitude": [13, 14],
    }
    pyarrow.parquet.write_table(pa.table(table), path)
    file, found = read(path, subject_field="user.id")
    assert file.metric == GEO
    assert found == {
        1: Event("insert", "18446744073709551615", [13, 52.5], "7", TEN_O_CLOCK_US),
        2: Reject(2, reasons.NO_COORDINATE),
    }
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(UsageError, match="damaged or cut short"):
        read(path)


@pytest.mark.parametrize("kind", [pa.list_(pa.float32()), pa.list_(pa.float16(), 40)])
@pytest.mark.parametrize("last", [[2.0] * 40, None])
def test_parquet_embeddings(path, kind, last):
    vectors = pa.array([[0.5] * 40, last], pa.list_(pa.float32())).cast(kind)
    pyarrow.parquet.write_table(pa.table({"text": ["a", "b"], "embedding": vectors}), path)
    file, found = read(path, metric="cosine")
    assert (file.metric, found[1][1:3]) == (Metric("cosine", 40), ("1", [0.5] * 40))
    assert found[2].point == last


WKB = bytes.fromhex("0101000000") + np.array(INSERTED.point, "<f8").tobytes()
XY = {"x": 13.405, "y": 52.52}
MERCATOR = {"type": "ProjectedCRS", "id": {"authority": "EPSG", "code": 3857}}


def save_geoparquet(path, cell, **about):
    geo = {"primary_column": "shape", "columns": {"origin": {}, "shape": about}}
    table = pa.table({"origin": [WKB[:5] + bytes(16)], "shape": [cell], "lon": [1], "lat": [2]})
    pyarrow.parquet.write_table(table.replace_schema_metadata({"geo": json.dumps(geo)}), path)


@pytest.mark.parametrize("cell", [WKB, XY])
@pytest.mark.parametrize("about", [{}, {"crs": {"type": "GeographicCRS"}}])
def test_the_primary_column_of_geoparquet_is_a_geo_point(path, cell, about):
    save_geoparquet(path, cell, **about)
    file, found = read(path)
    assert (file.metric, found[1].point) == (GEO, INSERTED.point)
    assert read(path, point_field="origin")[1][1].point == [0, 0]


def test_geoarrow_lines(path):
    save_geoparquet(path, [XY, {"x": 1.0, "y": 2.0}])
    assert read(path, metric="geo-hausdorff")[1][1].point == [INSERTED.point, [1, 2]]


@pytest.mark.parametrize("cell", [WKB, XY])
@pytest.mark.parametrize("crs", [MERCATOR, {"type": "BoundCRS", "source_crs": MERCATOR}])
def test_projected_geoparquet_is_not_geo(path, cell, crs):
    save_geoparquet(path, cell, crs=crs)
    with pytest.raises(UsageError, match=r"projected \(EPSG:3857\)"):
        read(path)
    assert read(path, metric="euclidean")[1][1].point == INSERTED.point


class GeoArrowWkb(pa.ExtensionType):
    """pyarrow writes this as Parquet's own geometry type."""

    def __init__(self, crs=None):
        self.crs = crs
        super().__init__(pa.binary(), "geoarrow.wkb")

    def __arrow_ext_serialize__(self):
        return json.dumps({"crs": self.crs}).encode()

    @classmethod
    def __arrow_ext_deserialize__(cls, *_):
        return cls()


@pytest.mark.skipif(int(pa.__version__.split(".")[0]) < 21, reason="it has no geometry type")
@pytest.mark.parametrize("crs", ["EPSG:3857", "srid:3857", MERCATOR])
def test_parquet_s_own_geometry_type(path, crs):
    def stating(crs):
        column = pa.ExtensionArray.from_storage(GeoArrowWkb(crs), pa.array([WKB]))
        pyarrow.parquet.write_table(pa.table({"g": column, "n": [1]}), path, store_schema=False)
        return read(path)[1][1].point

    assert stating("OGC:CRS84") == INSERTED.point
    with pytest.raises(UsageError, match="3857"):
        stating(crs)


def test_geojson_that_states_its_crs(path):
    def stating(code):
        crs = {"type": "name", "properties": {"name": f"urn:ogc:def:crs:EPSG::{code}"}}
        path.write_text(json.dumps({"crs": crs, **COLLECTION}))
        return read(path)[1][1]

    assert stating(4326) == INSERTED
    with pytest.raises(UsageError, match="3857"):
        stating(3857)


def save(path, array, opener=open):
    with opener(path, "wb") as file:
        np.save(file, array)


@pytest.mark.parametrize("opener", [open, gzip.open])
@pytest.mark.parametrize("dtype", ["<f4", ">f8", "i2"])
def test_arrays(path, dtype, opener):
    save(path, np.asfortranarray([[1, 2, 3], [4, 5, 6]], dtype), opener)
    assert [event[1:3] for event in read(path)[1].values()] == [("1", [1, 2, 3]), ("2", [4, 5, 6])]
    assert read(path, columns="3,1", metric="geo")[1][2].point == [6, 4]


def test_an_array_of_trajectories(path):
    save(path, np.array([[[1, 2], [3, 4]], [[1, 2], [np.nan, 4]]]))
    found = read(path, metric="hausdorff")[1]
    assert (found[1].point, found[2].cause) == ([[1, 2], [3, 4]], "a coordinate is not finite")


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([{}], object), "holds Python objects"),
        (np.ones((2, 2), complex), "real numbers"),
        (np.ones((2, 2, 2)), "holds trajectories: set metric"),
        (np.ones((1, 9000)), "dimensions must be from 1 to 8192"),
    ],
)
def test_unusable_arrays(path, array, message):
    save(path, array)
    with pytest.raises(UsageError, match=message):
        read(path)


def sound_file(kind, path):
    table = pa.Table.from_pylist([INSERT] * 3)
    if kind == "parquet":
        pyarrow.parquet.write_table(table, path)
    elif kind == "npy":
        save(path, np.ones((3, 2)))
    else:
        texts = {
            "csv": "Posts\nid;lat;lon;date;time\n" + 'p1;52,5;"13,4";25.01.2026;10:00\n' * 3,
            "jsonl": lines(INSERT, {"op": "delete", "id": "p1"}, INSERT),
            "geojson": json.dumps(COLLECTION),
        }
        path.write_text(texts[kind])
    return path.read_bytes()


@pytest.mark.parametrize("kind", ["csv", "jsonl", "geojson", "parquet", "npy"])
def test_a_damaged_file_is_read_or_refused_with_a_message(path, kind):
    rng = random.Random(0)
    sound = sound_file(kind, path)
    refusals = 0
    for _ in range(TRIALS):
        data = bytearray(sound)
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(data))
            scrap = rng.choice([rng.randbytes(1), bytes([rng.choice(b'"\n,;[{]}0-e.')]), b""])
            data[start : start + rng.choice([1, 1, 1, 8])] = scrap
        path.write_bytes(data)
        try:
            refusals += any(isinstance(found, Reject) for found in read(path)[1].values())
        except UsageError:
            refusals += 1
    assert 0 < refusals < TRIALS


def test_no_id_in_the_labels_becomes_a_formula(path):
    formulas = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", " =1", "'=1"]
    harmless = ["p1", "-5", 'a,"b";=c', "é\nf"]
    ids = formulas + harmless
    write_labels(path, ids, {"kcenter": ids, "denstream": [-1] * len(ids)})
    with path.open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    written = ["'" + name for name in formulas] + harmless
    assert header == ["id", "kcenter", "denstream"]
    assert rows == [[name, name, "-1"] for name in written]
