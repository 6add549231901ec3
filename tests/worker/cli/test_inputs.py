"""Small files that invite a wrong answer: each gets the right one, or a message."""

from pathlib import Path

import orjson
import pytest

INPUTS = Path(__file__).parent / "inputs"
DEBEZIUM = "--metric geo --format debezium --point-field location"


@pytest.fixture
def cluster(shoal):
    return lambda name, flags="": shoal("cluster", INPUTS / name, "--json", *flags.split())


@pytest.mark.parametrize(
    ("name", "flags", "points", "said"),
    [
        ("delete-with-subject.jsonl", "--metric geo", 2, "subjects from 'subject'"),
        ("null-point.jsonl", DEBEZIUM, 1, "1 row(s) have a null point"),
        (
            "cancelled.jsonl",
            "--id-field ride_id --deleted-field status --deleted-values cancelled",
            1,
            "deletes from 'status'",
        ),
        ("upper-case-fields.jsonl", "", 0, "ops from 'OP'"),
        ("upper-case-fields.jsonl", "--id-field ID --point-field POINT", 0, "ops from 'OP'"),
        ("numpy-vectors.csv", "", 4, "euclidean in 3 dimensions; points from 'embedding'"),
        ("postgis-hex.csv", "", 3, "metric geo; ids from 'id'; points from 'geom'"),
        ("key-column.csv", "", 3, "in 2 dimensions; points from 'speed', 'mass';"),
        ("pandas-index-twice.csv", "", 3, "in 3 dimensions; points from '0', '1', '2';"),
        ("repeated-ids.csv", "", 2, "4 rows replaced earlier ones"),
        ("zone-names.jsonl", "--metric geo", 2, "times from 'ts'"),
        ("created-date.csv", "--window 1d --time-field created_date", 2, "'Created Date'"),
        ("forget-matches-nothing.jsonl", "", 1, "1 forget(s) matched no live point"),
        ("base64-float16.jsonl", "", 4, "the bytes of each point read as 8 float32"),
    ],
)
def test_the_live_points(cluster, name, flags, points, said):
    done = cluster(name, flags)

    assert (done.status, orjson.loads(done.out)["points"]) == (0, points)
    assert said in done.err


@pytest.mark.parametrize(
    ("name", "flags", "status", "said"),
    [
        ("created-date.csv", "--window 1d", 2, "for window: set time-field"),
        ("created-date.csv", "--half-life 1d", 2, "for half-life: set time-field"),
        ("one-row-a-fix.csv", "--metric geo-hausdorff --id-field MMSI", 2, "or append if"),
        ("one-row-a-fix.csv", "--metric geo-hausdorff --append true", 2, "set id-field"),
        ("one-row-a-fix.csv", "--id-field MMSI --append true", 2, "append needs the metric"),
        ("projected.jsonl", DEBEZIUM, 1, "SRID 3857"),
        ("e7.csv", "", 1, "row 2: latitude is beyond ±90\n"),
        ("spark-sparse.parquet", "", 2, "the vectors are sparse"),
        ("spark-sparse.parquet", "--point-field features.values", 2, "the vectors are sparse"),
        ("spark-sparse.parquet", "--point-field features.indices", 2, "the vectors are sparse"),
        ("track.gpx", "", 2, "GPX is not read: convert it, as with `ogr2ogr"),
    ],
)
def test_a_message_names_the_cause(cluster, name, flags, status, said):
    done = cluster(name, flags)

    assert done.status == status
    assert said in done.err


def test_rows_that_are_appended_make_trajectories(cluster):
    done = cluster("one-row-a-fix.csv", "--metric geo-hausdorff --id-field MMSI --append true")
    clusters = orjson.loads(done.out)["kcenter"]["clusters"]

    assert (done.status, "replaced" in done.err) == (0, False)
    assert {each["id"]: each["center"] for each in clusters} == {
        "111000001": [[-70, 40], [-69.9, 40.1], [-69.8, 40.2]],
        "111000002": [[-70, 41], [-69.9, 41.1], [-69.8, 41.2]],
    }


def test_replaced_rows_do_not_change_what_is_suggested(shoal):
    header, *rows = (INPUTS / "repeated-ids.csv").read_text().splitlines()
    Path("live.csv").write_text("\n".join([header, *rows[-2:]]))

    def suggested(path):
        lines = shoal("cluster", path).err.splitlines()
        return shoal("suggest", path).out, next(line for line in lines if "--radius" in line)

    assert suggested(INPUTS / "repeated-ids.csv") == suggested("live.csv")
    assert "about 2 live points" in suggested("live.csv")[0]


@pytest.mark.parametrize("command", ["cluster", "suggest", "send --topics posts"])
def test_an_empty_file_is_an_error(shoal, command):
    done = shoal(*command.split(), "-")

    assert (done.status, done.out) == (2, "")
    assert "standard input: it has no rows" in done.err


@pytest.mark.parametrize("op", ["delete", "forget"])
def test_removals_that_match_nothing_are_counted(shoal, op):
    Path("in.csv").write_text(f"op,id,x,y\n,a,1,2\n,b,3,4\n{op},A\n{op},b\n{op},c\n")
    done = shoal("cluster", "in.csv", "--json")

    assert (done.status, orjson.loads(done.out)["points"]) == (0, 1)
    assert f"2 {op}(s) matched no live point" in done.err


@pytest.mark.parametrize("command", ["cluster", "suggest", "send --topics posts"])
@pytest.mark.parametrize(
    ("name", "cause", "field", "value"),
    [
        ("envelope-kcat.jsonl", "a dump of Kafka records", "'payload' text that holds", "52.5"),
        ("checkins-no-header.tsv", "there is no header", "'5' number", "22800"),
        ("embedding-and-extra.csv", "differ in 'minutes'", "'emb_3' number", "0.20"),
        ("lat-lon-pair.csv", "in either order", "'Location' text with two numbers", "41.8"),
        ("wrapped-list.json", "'data' may hold", "'data.stations' list of 3 (object)", "48.8"),
        ("column-lists.json", "lists of points", "'ids' list of 3 (text)", "0.1"),
        ("nested-vector.jsonl", "no coordinates", "'response.body.data.0.embedding' list", "doc0"),
        ("mongo-export.jsonl", "give time-field", "'createdAt.$date' text", "65a0"),
        ("double-encoded.jsonl", "text with JSON in it", "has no fields", "52.5"),
    ],
)
def test_a_file_in_doubt_stops_and_shows_its_fields(shoal, command, name, cause, field, value):
    done = shoal(*command.split(), "-", stdin=(INPUTS / name).read_bytes())

    assert (done.status, done.out) == (2, "")
    assert cause in done.err
    assert field in " ".join(done.err.split())
    assert value not in done.err


def test_rows_outside_bounds_are_counted(shoal):
    Path("in.csv").write_text("id,lon,lat\na,179,1\nb,-179,1\nc,0,0\na,0,0\n")
    done = shoal("cluster", "in.csv", "--json", "--bounds", "170,-5,-170,5")

    assert (done.status, orjson.loads(done.out)["points"]) == (0, 1)
    assert "2 row(s) are outside bounds" in done.err


def test_a_deleted_field_that_no_row_has_is_named(shoal):
    done = shoal("cluster", INPUTS / "cancelled.jsonl", "--deleted-field", "stauts")

    assert "no row has a value in 'stauts': check deleted-field" in done.err


def test_expired_rows_do_not_change_what_is_suggested(shoal):
    recent = [f"r{n},{n % 7},{n % 5},2026-01-05" for n in range(30)]
    old = [f"o{n},{n * 100},0,2025-01-05" for n in range(30)]

    def suggested(rows):
        text = "\n".join(["id,x,y,date", *rows]).encode()
        return shoal("cluster", "-", "--window", "1d", stdin=text).err.splitlines()[-1]

    assert "--radius" in suggested(recent)
    assert suggested(old + recent) == suggested(recent)
