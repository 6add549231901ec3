"""A file that could be read in two ways gets a message, and its advice gives the right points."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.worker.files.support import read
from worker.decode import reasons
from worker.errors import UsageError

INPUTS = Path(__file__).parents[1] / "cli" / "inputs"
PLACES = [{"id": "a", "lat": 52.5, "lon": 13.4}, {"id": "b", "lat": -33.9, "lon": 151.2}]
POINTS = [[13.4, 52.5], [151.2, -33.9]]
BY_ID = {"a": POINTS[0], "b": POINTS[1]}
BY_ROW = {"1": POINTS[0], "2": POINTS[1]}

needs_jq = pytest.mark.skipif(not shutil.which("jq"), reason="jq is not installed")


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def saved(tmp_path, content):
    """The path of one of the inputs, or of a file with this text."""
    if isinstance(content, Path):
        return INPUTS / content
    (path := tmp_path / "input").write_text(content)
    return path


def message_of(path, **flags):
    with pytest.raises(UsageError) as stop:
        read(path, **flags)
    return str(stop.value).removeprefix(str(path))


def live_points(path, **flags):
    live = {}
    for event in read(path, **flags)[1].values():
        live[event.id] = event.point
    return {name: point for name, point in live.items() if point}


def converted(path, tmp_path):
    """The file that the message's first jq command makes."""
    command = shlex.split(re.search(r"use: (jq .*) FILE", message_of(path))[1])
    done = subprocess.run([*command, path], capture_output=True, check=True)
    (records := tmp_path / "records.jsonl").write_bytes(done.stdout)
    return records


def kafka_record(offset, key, value):
    return {"topic": "t", "partition": 0, "offset": offset, "key": key, "value": value}


CONVERTIBLE = {
    "kcat": (Path("envelope-kcat.jsonl"), {"c": [2.3, 48.9]}),
    "a wrapped list": (
        Path("wrapped-list.json"),
        {"1": [2.3, 48.8], "2": [2.3, 48.809999999999995], "3": [2.3, 48.82]},
    ),
    "column lists": (
        Path("column-lists.json"),
        {"1": [0.1, 0.2, 0.3], "2": [0.3, 0.1, 0.2], "3": [0.2, 0.3, 0.1]},
    ),
    "encoded twice": (
        Path("double-encoded.jsonl"),
        {"a": [13.4, 52.5], "b": [13.5, 52.5], "c": [13.6, 52.5]},
    ),
    "Kafka records with their ids in keys": (
        lines(
            kafka_record(0, "a", {"lat": 1, "lon": 1}),
            kafka_record(1, "a", {"lat": 52.5, "lon": 13.4}),
            kafka_record(2, "b", {"lat": 2, "lon": 2}),
            kafka_record(3, "b", None),
        ),
        {"a": POINTS[0]},
    ),
    "a queue's messages": (lines(*({"Body": json.dumps(each)} for each in PLACES)), BY_ID),
    "an indented page": (json.dumps({"count": 2, "results": PLACES}, indent=1), BY_ID),
    "a name that needs quotes": (lines({"it's all": PLACES}), BY_ID),
    "pandas' to_json": (
        lines({name: {"0": PLACES[0][name], "1": PLACES[1][name]} for name in PLACES[0]}),
        BY_ID,
    ),
    "nested columns": (lines({"track": {"lat": [52.5, -33.9], "lon": [13.4, 151.2]}}), BY_ROW),
    "vectors by id": (lines(BY_ID), BY_ID),
    "nested records by id": (lines({"all": {"-N1": PLACES[0], "-N2": PLACES[1]}}), BY_ID),
    "a list of lists": (lines(POINTS), BY_ROW),
    "a list on each line": (
        lines([1, 2, 3, 4], [5, 6, 7, 8]),
        {"1": [1, 2, 3, 4], "2": [5, 6, 7, 8]},
    ),
    "a list of texts": (lines([*map(json.dumps, PLACES)]), BY_ID),
    "a list as text": (lines(json.dumps(PLACES)), BY_ID),
}


@needs_jq
@pytest.mark.parametrize("kind", CONVERTIBLE)
def test_the_jq_command_makes_records(tmp_path, kind):
    content, points = CONVERTIBLE[kind]
    assert live_points(converted(saved(tmp_path, content), tmp_path)) == points


@pytest.mark.parametrize(
    ("content", "flags", "point"),
    [
        (Path("embedding-and-extra.csv"), {}, [-0.2, -0.33, -0.06, 0.1]),
        ("doc,UMAP1,words,UMAP2\nd,0.5,300,1.5", {}, [0.5, 1.5]),
        ("V1,V2,V3\n1.5,2.5,3.5\n1.5,NA,3.5\n1.5,NA,3.5", {}, [1.5, 2.5, 3.5]),
        ("0,1,2,3,year\n0.1,0.2,0.3,0.4,2010", {}, [0.1, 0.2, 0.3, 0.4]),
        ("lat,lon,e0,e1,e2\n52.5,13.4,1,2,3", {"metric": "cosine"}, [1, 2, 3]),
    ],
)
def test_the_columns_that_are_offered_are_the_vector(tmp_path, content, flags, point):
    path = saved(tmp_path, content)
    columns = re.search(r"set columns, as to (\S+)", message_of(path, **flags))[1]
    assert read(path, columns=columns, **flags)[1][2].point == point


def order_offered(path, **flags):
    offer = re.search(r"lat-field to '(.*?)' and lon-field to '(.*?)'", message_of(path, **flags))
    return {"lat_field": offer[1], "lon_field": offer[2]}


@pytest.mark.parametrize("flags", [{}, {"metric": "geo"}])
@pytest.mark.parametrize(
    "content",
    [
        Path("lat-lon-pair.csv"),
        "name;Geo Point;height\nelm;41.8, -87.6;12",
        'id,LatLng\na,"[41.8, -87.6]"',
        lines({"distance": 5.5, "start_latlng": [41.8, -87.6]}),
    ],
)
def test_the_order_that_is_offered_has_latitude_first(tmp_path, content, flags):
    path = saved(tmp_path, content)
    file, found = read(path, **order_offered(path, **flags))
    assert (file.metric.name, next(iter(found.values())).point) == ("geo", [-87.6, 41.8])


@pytest.mark.parametrize("pair", [[41.8, -87.6], "(41.8, -87.6)"])
def test_pairs_in_parquet(tmp_path, pair):
    pyarrow.parquet.write_table(pa.table({"location": [pair, None]}), path := tmp_path / "input")
    assert live_points(path, **order_offered(path)) == {"1": [-87.6, 41.8]}


@needs_jq
def test_pairs_as_text_in_json(tmp_path):
    path = saved(tmp_path, lines({"loc": "41.8,-87.6", "postal": 60601}, {"loc": None}))
    assert live_points(converted(path, tmp_path), **order_offered(path)) == {"1": [-87.6, 41.8]}


def test_a_cell_that_is_no_pair_is_rejected(tmp_path):
    path = saved(tmp_path, 'a,"41.8, -87.6"\nb,"41.9, -87.7"\nc,41.8')
    assert "add .0 or .1" in message_of(path)
    found = read(path, lat_field="2.0", lon_field="2.1")[1]
    assert (found[1].point, found[3].cause) == ([-87.6, 41.8], reasons.BAD_COORDINATE)


@pytest.mark.parametrize(
    ("content", "flags", "point"),
    [
        (
            Path("nested-vector.jsonl"),
            {"point_field": "response.body.data.0.embedding"},
            [0, 0.2, 0.3],
        ),
        (Path("mongo-export.jsonl"), {"time_field": "createdAt.$date"}, POINTS[0]),
        (Path("checkins-no-header.tsv"), {"lon_field": "4", "lat_field": "3"}, [-97.7051, 30.2059]),
        (
            lines({"_id": "a", "_score": 1, "_source": PLACES[0]}),
            {"lon_field": "_source.lon", "lat_field": "_source.lat"},
            POINTS[0],
        ),
        (
            lines({"op": "insert", "id": 1, "data": {"at": PLACES[0]}}),
            {"lon_field": "data.at.lon", "lat_field": "data.at.lat"},
            POINTS[0],
        ),
        (
            lines({"lat": {"N": "52.5"}, "lon": {"N": "13.4"}}),
            {"lon_field": "lon.N", "lat_field": "lat.N"},
            POINTS[0],
        ),
        (
            "INTPTLAT,INTPTLONG,ALAND\n52.5,13.4,150000",
            {"lon_field": "INTPTLONG", "lat_field": "INTPTLAT"},
            POINTS[0],
        ),
    ],
)
def test_the_paths_that_are_listed_can_be_set(tmp_path, content, flags, point):
    path = saved(tmp_path, content)
    assert set(flags.values()) <= set(re.findall(r"^  '(.*?)' ", message_of(path), re.MULTILINE))
    assert next(iter(live_points(path, **flags).values())) == point


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("created_utc,score,mood\n1767607200,4,0.5", "'created_utc' may be an id or a time"),
        ("196\t242\t3\t881250949\n186\t302\t3\t891717742", "'4' may be an id or a time"),
        ("".join(f"{n} {n * n} 7\n" for n in range(1, 7)), "'1' may be an id or a time"),
        ('input_ids,score\n"[101, 2000, 102]",0.5', "'input_ids' may hold the point"),
        ('partition,offset,value\n0,0,"[1,2]"', "a dump of Kafka records"),
        ('indices,values\n"[0,4]","[1,1]"', "the vectors are sparse"),
    ],
)
def test_what_is_no_point_is_not_clustered(tmp_path, content, cause):
    assert cause in message_of(saved(tmp_path, content))


def test_a_point_field_that_stops_short_of_the_point_shows_the_rest_of_its_path():
    message = message_of(INPUTS / "nested-vector.jsonl", point_field="response")
    assert "'response' holds objects that are not points" in message
    assert "'response.body.data.0.embedding'" in message


def test_spark_s_dense_vectors_are_read_unless_one_is_sparse(tmp_path):
    dense = {"type": 1, "size": None, "indices": None, "values": [1.0, 2.0]}
    table = pyarrow.parquet.read_table(INPUTS / "spark-sparse.parquet")
    first = pa.Table.from_pylist([{"features": dense}] * 300, table.schema)
    pyarrow.parquet.write_table(first, path := tmp_path / "input")
    assert live_points(path)["300"] == [1, 2]
    pyarrow.parquet.write_table(pa.concat_tables([first, table]), path)
    assert "the vectors are sparse" in message_of(path, point_field="features.values")


def test_keys_that_are_data_are_not_listed(tmp_path):
    records = [
        {"likes": {name: 1}, "seen": {"ada@example.com": 1}, "by": {"role": "x"}}
        for name in ("alice", "bob", "carol")
    ]
    listing = message_of(saved(tmp_path, lines(*records))).splitlines()[2:]
    assert [line.split() for line in listing] == [
        ["'likes'", "object"],
        ["'seen'", "object"],
        ["'by.role'", "text"],
    ]
