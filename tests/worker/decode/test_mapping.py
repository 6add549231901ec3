"""Records in their producers' own shapes."""

import pytest
from confluent_kafka import Message

from algorithms.core.metric import Metric
from tests.worker.decode.support import GEO, TEN_O_CLOCK_US, Event, decode, decode_all, decoded
from tests.worker.files.support import read
from worker.config.mapping import Mapping, box
from worker.config.settings import Settings
from worker.decode import reasons
from worker.decode.encode import encode_events
from worker.errors import UsageError
from worker.events import INSERT, NULL_POINT, OUT_OF_BOUNDS, Reject
from worker.runtime.intake import OWN_FORMAT, Intake

BERLIN = [13.405, 52.52]
POSTS = {
    "id_field": "post_id",
    "subject_field": "user.id",
    "time_field": "meta.created.at",
    "lon_field": "place.lon",
    "lat_field": "place.lat",
    "deleted_field": "removed",
}
POST = {
    "id": "not this one",
    "post_id": 42,
    "user": {"id": 7},
    "meta": {"created": {"at": "2026-01-05T10:00:00Z"}},
    "place": {"lat": 52.52, "lon": 13.405},
}
POSTED = Event("insert", "42", BERLIN, "7", TEN_O_CLOCK_US)
FEATURE = {
    "type": "Feature",
    "id": "p1",
    "geometry": {"type": "Point", "coordinates": [*BERLIN, 34.0]},
    "properties": {"ts": "2026-01-05T10:00:00Z", "subject": "u7", "owner": {"id": 9}},
}
FEATURED = Event("insert", "p1", BERLIN, "u7", TEN_O_CLOCK_US)


def test_dotted_paths():
    assert decode(POST, **POSTS) == POSTED
    assert decode(POST | {"user": None}, **POSTS) == POSTED._replace(subject="")
    assert decode(POST | {"place": {"lat": "52.52", "lon": "13.405"}}, **POSTS) == POSTED
    assert decode(POST | {"place": {"lat": 52.52}}, **POSTS) == Reject(0, reasons.NO_POINT)
    assert decode(POST | {"place": {"lat": 1, "lon": "?"}}, **POSTS).cause == reasons.BAD_COORDINATE


def test_a_name_with_a_dot_and_a_place_in_a_list():
    record = {"doc.id": 1, "latlng": [52.52, 13.405]}
    mapping = {"id_field": "doc.id", "lon_field": "latlng.1", "lat_field": "latlng.0"}
    assert decode(record, **mapping) == Event("insert", "1", BERLIN)


@pytest.mark.parametrize("field", ["embedding", "data.embedding"])
def test_a_mapped_vector(field):
    vector = [0.25] * 40
    record = {"id": 1, "embedding": vector, "data": {"embedding": vector}}
    assert decode(record, metric=Metric("cosine", 40), point_field=field).point == vector


@pytest.mark.parametrize(
    "place",
    [
        BERLIN,
        "[13.405, 52.52]",
        "SRID=4326;POINT Z (13.405 52.52 34)",
        {"lat": 52.52, "lon": 13.405},
        {"latitude": 52.52, "longitude": 13.405},
        {"type": "Point", "coordinates": [*BERLIN, 34]},
        {"wkb": "AQEAAACPwvUoXM8qQMP1KFyPQkpA", "srid": 4326},
        "0101000020E61000008FC2F5285CCF2A40C3F5285C8F424A40",
        "\\x01010000008fc2f5285ccf2a40c3f5285c8f424a40",
        "SRID=4258;point(13.405 52.52)",
    ],
)
def test_spellings_of_a_place(place):
    assert decode({"id": 1, "geo": place}, point_field="geo") == Event("insert", "1", BERLIN)


@pytest.mark.parametrize(
    "place",
    [
        "SRID=3857;POINT(13 52)",
        "0101000020110F00008FC2F5285CCF2A40C3F5285C8F424A40",
        {"wkb": "AQEAAADNzMzMDcU2QTMzM/MaTVpB", "srid": 3857},
        {"x": 13.0, "y": 52.0, "srid": 3857},
        {"type": "Point", "coordinates": [13, 52], "crs": {"properties": {"name": "EPSG:3857"}}},
    ],
)
def test_a_projected_geometry_is_refused_as_such_under_a_geo_metric(place):
    assert "SRID 3857" in decode({"id": 1, "point": place}).cause
    assert decode({"id": 1, "point": place}, metric=Metric("euclidean")).op == "insert"


def test_deeply_nested_collections_are_not_parsed():
    for text in "GEOMETRYCOLLECTION(" * 10**5, "010400000001000000" * 10**5:
        assert isinstance(decode({"id": 1, "point": text}), Reject)


@pytest.mark.parametrize("place", [None, {"lon": None, "lat": None}])
def test_a_place_that_is_set_to_null(place):
    removed = Event("null point", "42", time_us=TEN_O_CLOCK_US)
    assert decode(POST | {"place": place}, **POSTS) == removed
    assert decode({"id": 1, "point": place}) == Event("null point", "1")
    assert decode({"id": 1, "point": "POINT EMPTY"}) == Event("null point", "1")
    half = POST | {"place": {"lon": None, "lat": 1}}
    assert decode(half, **POSTS) == Reject(0, reasons.NO_POINT)


def test_fields_in_upper_case():
    records = [
        {"ID": "k1", "POINT": [1, 1], "SUBJECT": "u1", "TS": TEN_O_CLOCK_US},
        {"OP": "DELETE", "ID": "k1", "POINT": [1, 1]},
        {"OP": "forget", "ID": None, "POINT": None, "SUBJECT": "u2", "REQUEST": "r"},
        {"Op": "D", "ID": "k1", "POINT": [1, 1]},
    ]
    assert decode_all(records, id_field="ID", point_field="POINT") == [
        Event("insert", "k1", [1, 1], "u1", TEN_O_CLOCK_US),
        Event("delete", "k1"),
        Event("forget", subject="u2", request="r"),
        Reject(3, reasons.BAD_OP, True),
    ]


def test_groups():
    groups = ["nyc", 7, None, "é" * 128, "é" * 129, [1]]
    records = [{"id": 1, "point": [1, 2], "city": {"name": name}} for name in groups]
    records += [
        {"id": 1, "point": [1, 2]},
        records[0] | {"op": "delete"},
        records[5] | {"point": None},
    ]
    found = decode_all(records, group_field="city.name")
    assert [each.group if isinstance(each, Event) else each.cause for each in found] == [
        *("nyc", "7", "", "é" * 128, reasons.BAD_GROUP, reasons.BAD_GROUP, "", "", ""),
    ]
    assert decoded(records).events.groups is None


def test_what_send_writes_is_read_under_any_mapping_but_within_its_bounds():
    points = [[1, 2], [50, 2], None]
    records = [{"id": 1, "point": point, "city": "nyc"} for point in points]
    keys, values = encode_events(decoded(records, group_field="city").events, GEO, with_times=False)
    messages = [
        Message("posts", 0, offset, key, value, [OWN_FORMAT])
        for offset, (key, value) in enumerate(zip(keys, values, strict=True))
    ]
    mapping = Mapping(**POSTS, group_field="town", bounds=(0, 0, 9, 9))
    (taken,) = Intake(Settings(topics=("posts",), default_mapping=mapping), GEO).take(messages)
    assert taken.events.ops.tolist() == [INSERT, OUT_OF_BOUNDS, NULL_POINT]
    assert taken.events.groups.texts() == ["nyc", "", ""]


def test_with_append_an_insert_holds_one_vertex():
    trips = {"metric": Metric("geo-hausdorff"), "append": True}
    assert decode(POST, **POSTS, **trips) == POSTED._replace(point=[BERLIN])
    records = [FEATURE, {"id": 1, "point": BERLIN}, {"id": 1, "point": [BERLIN, BERLIN]}]
    *fixes, whole = decode_all(records, **trips)
    assert [fix.point for fix in fixes] == [[BERLIN]] * 2
    assert whole == Reject(2, reasons.BAD_POINT)
    with pytest.raises(UsageError, match="append needs"):
        decode(POST, append=True)
    with pytest.raises(UsageError, match="for all topics"):
        Mapping().overridden({"append": True})


def test_op_field():
    record = {"id": 1, "point": [1, 2], "op": "u", "source": "app", "meta": {"action": "Delete"}}
    assert decode(record, op_field="meta.action") == Event("delete", "1")
    assert decode(record, op_field="none") == Event("insert", "1", [1, 2])
    assert decode(record, deleted_field="op", deleted_values=("d",)).op == "insert"


def test_deleted_values():
    gone = ["cancelled", "CANCELLED", 3, "3", 3.0]
    kept = ["requested", None, True, "yes", 30, [3]]
    records = [*({"id": 1, "point": [1, 2], "status": status} for status in gone + kept), None]
    mapping = {"deleted_field": "status", "deleted_values": ("cancelled", "3")}
    found = decode_all(records, [b"1"] * len(records), **mapping)
    assert [event.op for event in found] == ["delete"] * 5 + ["insert"] * 6 + ["delete"]


def test_a_topic_with_its_own_flag_does_not_inherit_the_values_of_another():
    mapping = Mapping(deleted_field="status", deleted_values=("cancelled",))
    assert mapping.overridden({"deleted_field": "gone"}).deleted_values is None


def test_composite_ids():
    def id_of(value, key=None):
        found = decode(value, key, id_field="tenant, id")
        return found.id if isinstance(found, Event) else found.cause

    assert id_of({"tenant": 1, "id": 77, "point": [1, 2]}) == "1:77"
    assert id_of({"id": 77, "point": [1, 2]}, {"tenant": 2}) == "2:77"
    assert id_of({"point": [1, 2]}, {"id": 77, "tenant": 2}) == "2:77"
    assert id_of(None, b"Struct{tenant=1,id=77}") == id_of(None, b"1:77") == "1:77"
    assert id_of(None, b"77") == id_of(None, {"id": 77}) == reasons.KEY_WITHOUT_ID
    assert id_of({"op": "delete", "id": 77, "subject": "u7"}) == reasons.BAD_ID
    parts = ["a", "a:", ":", "\\", "a\\", "\\:"]
    ids = {id_of(None, {"tenant": left, "id": right}) for left in parts for right in parts}
    assert len(ids) == len(parts) ** 2
    assert all(id_of(None, text.encode()) == text for text in ids)


def test_a_composite_key_needs_id_field():
    record = {"tenant": 1, "id": 77, "point": [1, 2]}
    key = {"tenant": 1, "id": 77}
    assert decode(record, key) == Reject(0, reasons.COMPOSITE_KEY)
    assert decode(record, key, id_field="id").id == "77"
    assert decode(record, {"region": "eu", "user": 7}).id == "77"


@pytest.mark.parametrize(
    ("bounds", "inside", "outside"),
    [
        ((-75, 40, -73, 41), [[-74, 40.5], [-75, 41]], [[0, 0], [-74, 42], [-72, 40.5]]),
        ((170, -20, -170, 0), [[175, -10], [-175, -10], [180, 0]], [[0, -10], [175, 1]]),
        ((170, 0, 180, 90), [[-180, 5], [0, 90]], [[-179, 5]]),
    ],
)
def test_bounds(bounds, inside, outside):
    records = [{"id": 1, "point": point, "subject": "u"} for point in inside + outside]
    found = decode_all(records, bounds=bounds)
    assert [event.point for event in found[: len(inside)]] == inside
    assert {event[:3] for event in found[len(inside) :]} == {("out of bounds", "1", None)}
    trips = [{"id": 1, "point": inside}, {"id": 2, "point": inside + outside[:1]}]
    found = decode_all(trips, metric=Metric("geo-hausdorff"), bounds=bounds)
    assert [event.op for event in found] == ["insert", "out of bounds"]


def test_bounds_that_make_no_sense():
    for text in "1,2,3", "0,50,10,40", "0,0,200,10", "nan,0,1,1":
        with pytest.raises(ValueError, match="west,south,east,north"):
            box(text)
    with pytest.raises(UsageError, match="bounds needs"):
        decode({}, metric=Metric("cosine", 3), bounds=(0, 0, 1, 1))


def test_text_with_a_comma_is_refused_because_its_order_is_unknown():
    assert decode({"id": 1, "point": "52.52,13.405"}) == Reject(0, reasons.BAD_POINT)


@pytest.mark.parametrize("flag", [True, 1, "true", "Y", "2026-01-05T10:00:00Z", 1767607200000])
def test_a_soft_delete_removes_the_row_and_not_all_of_its_owner(flag):
    deleted = decode(POST | {"removed": flag, "request": "GET /posts"}, **POSTS)
    assert deleted == Event("delete", "42", time_us=TEN_O_CLOCK_US)


@pytest.mark.parametrize("flag", [False, 0, "false", "0", "", None, "0001-01-01T00:00:00Z"])
def test_a_flag_that_is_off(flag):
    assert decode(POST | {"removed": flag}, **POSTS) == POSTED


@pytest.mark.parametrize("flag", ["maybe", 2, [True]])
def test_an_unclear_flag_may_have_been_a_removal(flag):
    assert decode(POST | {"removed": flag}, **POSTS) == Reject(0, reasons.BAD_FLAG, True)


def test_a_feed_of_deletes_ignores_its_own_ids():
    feed = [{"post_id": 42}, {"id": 1, "subject": "spam", "post_id": 43}, {"id": 2}]
    assert decode_all(feed, holds="deletes", id_field="post_id") == [
        Event("delete", "42"),
        Event("delete", "43"),
        Reject(2, reasons.NO_TARGET, True),
    ]


def test_a_feed_of_forgets_by_subject_ignores_its_keys():
    feed = [{"id": 1, "user": 7, "request": "dsr-1"}, {"id": 2}]
    assert decode_all(feed, [b"1", b"2"], holds="forgets", subject_field="user") == [
        Event("forget", subject="7", request="dsr-1"),
        Reject(1, reasons.NO_TARGET, True),
    ]


@pytest.mark.parametrize("mapping", [POSTS, {"format": "debezium"}, {"holds": "deletes"}])
def test_a_forget_in_the_default_format_works_under_any_mapping(mapping):
    forget = {"op": "forget", "subject": "u7", "request": "r"}
    assert decode(forget, b"key", **mapping) == Event("forget", subject="u7", request="r")


@pytest.mark.parametrize("mapping", [POSTS, {"id_field": "post_id"}, {"id_field": "tenant,key"}])
def test_a_delete_in_the_default_format_spares_its_subject_under_any_mapping(mapping):
    assert decode({"op": "delete", "id": "p1", "subject": "u7"}, **mapping) == Event("delete", "p1")


def test_a_feature():
    assert decode(FEATURE) == FEATURED
    assert decode(FEATURE | {"type": "feature"}) == FEATURED
    assert decode(FEATURE, point_field="geometry.coordinates") == FEATURED
    for path in ("owner.id", "properties.owner.id"):
        assert decode(FEATURE, subject_field=path).subject == "9"
    assert decode(FEATURE | {"id": None, "properties": {"id": 5}}) == Event("insert", "5", BERLIN)


def test_features_that_are_no_point():
    line = FEATURE | {"geometry": {"type": "LineString", "coordinates": [[1, 2, 9], [3, 4, 9]]}}
    assert decode(FEATURE | {"geometry": None}) == Event("null point", "p1", time_us=TEN_O_CLOCK_US)
    assert decode(line) == Reject(0, reasons.BAD_GEOMETRY)
    trips = decode_all([line, FEATURE], metric=Metric("geo-hausdorff"))
    assert [trip.point for trip in trips] == [[[1, 2], [3, 4]], [BERLIN]]


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({"id_field": "tenant,"}, "id-field must be the name of a field"),
        ({"deleted_values": ("gone",)}, "deleted-values needs deleted-field"),
        ({"remove_on": "delete"}, "remove-on needs holds"),
        ({"id_field": " "}, "id-field must be the name of a field"),
        ({"lon_field": "x"}, "lon-field needs lat-field"),
        ({"lon_field": "x", "lat_field": "x"}, "the same field"),
        ({"lon_field": "x", "lat_field": "y", "point_field": "p"}, "either point-field"),
    ],
)
def test_mappings_that_make_no_sense(mapping, message):
    with pytest.raises(UsageError, match=message):
        Mapping(**mapping)


@pytest.mark.parametrize("timestamp", [(0, -1), (1, 2**63 - 1)])
def test_a_record_without_a_timestamp_counts_as_the_latest(timestamp):
    message = Message("posts", 0, 0, b"p1", b'{"point":[1,2]}', timestamp=timestamp)
    (taken,) = Intake(Settings(topics=("posts",)), GEO).take([message])
    assert taken.timestamps_ms.tolist() == [2**50]
    assert taken.events.times_us.tolist() == [2**50 * 1000]


@pytest.mark.parametrize(
    "other",
    [
        *({name: "a"} for name in ("Id", "ID", "iD", "_id", "id ", "post_id", "pointId", "uuid")),
        {"ids": ["a"]},
        {"post": {"id": "a"}},
        {"id": None, "Id": "a"},
        {"Id": "u1"},
    ],
    ids=str,
)
@pytest.mark.parametrize("mapping", [{}, {"holds": "deletes"}, {"id_field": "ref"}], ids=str)
def test_a_delete_with_an_id_in_another_field_does_not_widen_to_its_subject(other, mapping):
    found = decode_all([{"op": "delete", "subject": "u1"} | other] * 9, **mapping)
    assert found == [Reject(row, reasons.OTHER_ID, True) for row in range(9)]


@pytest.mark.parametrize("holds", ["events", "deletes"])
@pytest.mark.parametrize("other", ["postId", "POSTID", "post-ids"])
def test_a_delete_with_its_id_field_misspelled(holds, other):
    delete = {"op": "delete", other: 1, "user": {"id": 7}}
    found = decode(delete, holds=holds, id_field="post_id", subject_field="user.id")
    assert found == Reject(0, reasons.OTHER_ID, True)


@pytest.mark.parametrize(
    "other",
    [{"paid": 1, "why": "spam"}, {"traceId": 1}, {"Id": None}, {"id": None, "event_id": 1}],
    ids=str,
)
def test_other_fields_do_not_stop_a_delete_by_subject(other):
    assert decode({"op": "delete", "subject": "u1"} | other) == Event("delete", subject="u1")


def test_a_file_with_a_misspelled_id_in_a_delete(tmp_path):
    path = tmp_path / "events.jsonl"
    insert = '{"id":"a","lon":13.4,"lat":52.5,"subject":"u1"}'
    path.write_text(insert + '\n{"op":"delete","Id":"a","subject":"u1"}\n')
    assert read(path)[1][2] == Reject(2, reasons.OTHER_ID, True)


@pytest.mark.parametrize(
    "write",
    [
        lambda key: key,
        lambda key: {"schema": {"type": "struct", "fields": []}, "payload": key},
        lambda key: {"payload": key, "schema": None},
        lambda key: f"Struct{{{','.join(f'{name}={key[name]}' for name in key)}}}".encode(),
    ],
)
def test_a_composite_key_is_found_on_any_record_of_a_batch(write):
    for row in range(9):
        keys = [write({"id": 77}), b"a,b", None] * 3
        keys[row] = write({"tenant": 1, "id": 77})
        found = decode_all([{"id": 77, "point": [1, 2]}] * 9, keys)
        assert [each for each in found if isinstance(each, Reject)] == [
            Reject(row, reasons.COMPOSITE_KEY)
        ]


def test_id_prefix_goes_before_every_id_of_a_topic_and_before_no_subject():
    records = [
        {"id": 1, "point": [1, 2], "subject": "u"},
        {"point": [1, 2]},
        {"op": "delete", "id": 1},
        None,
        {"op": "forget", "id": 1},
        {"op": "delete", "subject": "u"},
        {"op": "delete", "id": "x" * 1022, "subject": "u"},
    ]
    assert decode_all(records, [b"1"] * len(records), id_prefix="é-") == [
        Event("insert", "é-1", [1, 2], "u"),
        Event("insert", "é-1", [1, 2]),
        *[Event("delete", "é-1")] * 2,
        Event("forget", "é-1"),
        Event("delete", subject="u"),
        Reject(6, reasons.BAD_ID, True),
    ]
    assert decode({"op": "forget", "subject": "u"}, id_prefix="p-") == Event("forget", subject="u")


def test_what_send_writes_gets_no_prefix():
    messages = [
        Message("posts", 0, offset, None, b'{"op":"delete","id":"p-1"}', headers)
        for offset, headers in enumerate([[OWN_FORMAT], None])
    ]
    settings = Settings(topics=("posts",), default_mapping=Mapping(id_prefix="p-"))
    taken = Intake(settings, GEO).take(messages)
    assert [each.events.ids.texts() for each in taken] == [["p-1"], ["p-p-1"]]
