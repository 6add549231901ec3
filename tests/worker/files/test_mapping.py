"""One table of changes gives the same events in every format that has named fields."""

import csv
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.worker.files.support import read
from worker.cli.options import settings_of
from worker.events import DELETE, FORGET, INSERT, NULL_POINT, OUT_OF_BOUNDS
from worker.files import EventFile

NAMES = ["Action", "tenant", "key", "Subject", "state", "LON", "LAT"]
ROWS = [
    ["Insert", 1, 77, "u", 1, 13.5, 52.5],
    [None, 2, 77, "u", 1, 13.5, 52.5],
    ["DELETE", 1, 77, "u", 1, 13.5, 52.5],
    [None, 2, 77, "u", 9, 13.5, 52.5],
    [None, 1, 77, "u", 1, None, None],
    [None, 2, 77, "u", 1, 0.5, 0.5],
    ["Forget", None, None, "u", None, None, None],
]
RECORDS = [dict(zip(NAMES, row, strict=True)) for row in ROWS]
FLAGS = {
    "op_field": "action",
    "id_field": "tenant,key",
    "deleted_field": "state",
    "deleted_values": "8,9",
    "bounds": "10,50,20,60",
    "blank_points": "remove",
}


def write_csv(path):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([NAMES, *ROWS])


def write_xlsx(path):
    workbook = openpyxl.Workbook()
    for row in [NAMES, *ROWS]:
        workbook.active.append(row)
    workbook.save(path)


def write_jsonl(path):
    path.write_text("\n".join(map(json.dumps, RECORDS)))


def write_geojson(path):
    def feature(record):
        point = record["LON"] and {"type": "Point", "coordinates": [record["LON"], record["LAT"]]}
        return {"type": "Feature", "geometry": point, "properties": record}

    path.write_text(json.dumps({"type": "FeatureCollection", "features": [*map(feature, RECORDS)]}))


def write_parquet(path):
    pyarrow.parquet.write_table(pa.Table.from_pylist(RECORDS), path)


every_format = pytest.mark.parametrize(
    "write", [write_csv, write_xlsx, write_jsonl, write_geojson, write_parquet]
)


@every_format
def test_groups_and_appended_vertices(tmp_path, write):
    write(path := tmp_path / "input")
    settings = settings_of(**FLAGS, group_field="Tenant", metric="geo-hausdorff", append=True)
    with EventFile(str(path), settings) as file:
        [(events, rejects)] = file

    assert (file.metric.name, rejects) == ("geo-hausdorff", [])
    assert events.groups.texts()[:3] == ["1", "2", ""]
    assert [events.points.row(row).tolist() for row in range(3)] == [[[13.5, 52.5]]] * 2 + [[]]


@every_format
def test_mapping_and_removals(tmp_path, write):
    write(path := tmp_path / "input")
    with EventFile(str(path), settings_of(**FLAGS)) as file:
        [(events, rejects)] = file
    first, second, *others = events.ids.texts()

    assert rejects == []
    assert events.ops.tolist() == [
        INSERT,
        INSERT,
        DELETE,
        DELETE,
        NULL_POINT,
        OUT_OF_BOUNDS,
        FORGET,
    ]
    assert first != second
    assert others == [first, second, first, second, ""]
    assert [events.subjects.texts()[row] for row in (0, 2, 3, 6)] == ["u", "", "", "u"]
    assert events.points.values.tolist() == [[13.5, 52.5]] * 2


@pytest.mark.parametrize("name", ["OP", "op"])
def test_an_op_that_only_late_records_have(tmp_path, name):
    insert = {"ID": 1, "POINT": [1, 2]}
    records = [insert] * 600 + [insert | {name: "delete"}]
    (path := tmp_path / "input").write_text("\n".join(map(json.dumps, records)))

    assert read(path)[1][601].op == "delete"


def test_op_field_none_makes_op_an_ordinary_column(tmp_path):
    (path := tmp_path / "input").write_text("op,x,y\ndelete,1,2\n")

    assert read(path, op_field="none")[1][2].op == "insert"
