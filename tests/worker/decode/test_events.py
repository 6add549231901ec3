"""The default format."""

import base64

import numpy as np
import pytest

from algorithms.core.metric import MAX_VERTICES, Metric
from tests.worker.decode.support import (
    GEO,
    NOW_US,
    STAMP_US,
    TEN_O_CLOCK_US,
    Event,
    decode,
    decode_all,
    decoded,
)
from worker.decode import reasons
from worker.events import Reject

INSERT = {"id": "p1", "point": [13.405, 52.52]}
INSERTED = Event("insert", "p1", [13.405, 52.52])


def test_the_ops():
    assert decode_all(
        [
            {"op": "insert", **INSERT, "ts": "2026-01-05T10:00:00Z", "subject": "u7"},
            INSERT,
            {"op": "delete", "id": "p1"},
            {"op": "DELETE", "subject": "u7"},
            {"op": "delete", "id": 1, "subject": 7},
            {"op": "forget", "subject": "u7", "request": "dsr-981"},
        ]
    ) == [
        INSERTED._replace(subject="u7", time_us=TEN_O_CLOCK_US),
        INSERTED,
        Event("delete", "p1"),
        Event("delete", subject="u7"),
        Event("delete", "1"),
        Event("forget", subject="u7", request="dsr-981"),
    ]


def test_an_empty_batch():
    assert decode_all([]) == decode_all([], metric=Metric("hausdorff")) == []


@pytest.mark.parametrize(
    ("given", "name"),
    [
        (42, "42"),
        (42.0, "42"),
        ("042", "042"),
        (-(2**63), "-9223372036854775808"),
        (2**64 - 1, "18446744073709551615"),
        ("é" * 512, "é" * 512),
    ],
)
def test_ids(given, name):
    assert decode({**INSERT, "id": given}).id == name


@pytest.mark.parametrize(
    "given",
    [b"1.5", b"true", b"[1]", b"{}", b"18446744073709551616", b"1e17", b'"\\ud800"', b'"\xff"'],
)
def test_a_bad_id_is_not_replaced_by_the_key(given):
    assert decode(b'{"id":%s,"point":[1,2]}' % given, b"k") == Reject(0, reasons.BAD_ID)
    assert decode(b'{"op":"delete","id":%s}' % given, b"k") == Reject(0, reasons.BAD_ID, True)


def test_the_key_stands_in_for_the_id_except_on_a_removal_by_subject():
    assert decode({"point": [1, 2], "subject": "u"}, b"k") == Event("insert", "k", [1, 2], "u")
    assert decode(INSERT, b"k") == INSERTED
    assert decode({"op": "forget"}, b"k") == Event("forget", "k")
    assert decode({"op": "delete", "subject": "u"}, b"k") == Event("delete", subject="u")
    assert decode({"op": "delete", "subject": []}, b"k") == Reject(0, reasons.BAD_SUBJECT, True)


@pytest.mark.parametrize(
    ("key", "name"),
    [
        (b"42", "42"),
        (b'"p1"', "p1"),
        (b'{"post_id":42}', "42"),
        (b'{"tenant":1,"id":42}', "42"),
        (b'{"schema":{"type":"int32"},"payload":42}', "42"),
        (b"Struct{id=42}", "42"),
        (b"{8A2F-11}", "{8A2F-11}"),
    ],
)
def test_keys(key, name):
    assert decode(None, key) == Event("delete", name)


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ((42).to_bytes(8), reasons.BINARY_KEY),
        (b"\xff\xfe", reasons.BINARY_KEY),
        ((0x01020304).to_bytes(4), reasons.BINARY_KEY),
        ((0x4142430A).to_bytes(4), reasons.BINARY_KEY),
        ((0x1841424344454647).to_bytes(8), reasons.BINARY_KEY),
        (b"\x04p1", reasons.BINARY_KEY),  # A string in Avro.
        (b'{"a":1,"b":2}', reasons.KEY_WITHOUT_ID),
        (b"k" * 1025, reasons.BAD_ID),
        (None, reasons.NO_TARGET),
    ],
)
def test_keys_that_name_nothing(key, cause):
    assert decode(None, key) == Reject(0, cause, True)


@pytest.mark.parametrize("value", [None, b"", b"null", b" \n", b'{"schema":null,"payload":null}'])
def test_nothing_with_a_key_is_a_delete(value):
    assert decode(value, b"p1") == Event("delete", "p1")


@pytest.mark.parametrize(
    ("ts", "later_us"),
    [
        ("2026-01-05T10:00:00Z", 0),
        ("2026-01-05t10:00:00z", 0),
        ("2026-01-05 10:00:00", 0),
        ("2026-01-05 10:00:00 UTC", 0),
        ("20260105T100000Z", 0),
        ("2026-01-05T19:00:00+09:00[Asia/Seoul]", 0),
        ("2026-01-05T10:00:00.715912799Z[UTC]", 715_912),
        ("2026-01-05T11:30:00.25+01:30", 250_000),
        ("2026-01-05T10:00:00.123456789Z", 123_456),
        ("2026-01-05", -36_000_000_000),
        (1767607200, 0),
        (1767607200.5, 500_000),
        (1767607200123, 123_000),
        (1767607200123456, 123_456),
        (1767607200123456789, 123_456),
        ("1767607200123", 123_000),
        (None, STAMP_US - TEN_O_CLOCK_US),
    ],
)
def test_times(ts, later_us):
    assert decode({**INSERT, "ts": ts}).time_us == TEN_O_CLOCK_US + later_us


def test_a_time_in_the_future_is_left_to_the_route_step():
    assert decode({**INSERT, "ts": NOW_US + 10**12}).time_us == NOW_US + 10**12


def test_a_delete_with_an_id_spares_its_subject_and_a_forget_does_not():
    record = INSERT | {"subject": "u7"}
    assert decode(record | {"op": "delete"}) == Event("delete", "p1")
    assert decode(record, holds="deletes") == Event("delete", "p1")
    assert decode(record | {"op": "forget"}) == Event("forget", "p1", subject="u7")
    assert decode(record | {"op": "delete", "id": 1.5}) == Reject(0, reasons.BAD_ID, True)


def test_an_insert_with_its_op_changed_deletes_the_point_of_its_key():
    record = {"op": "delete", "point": [1, 2], "subject": "u7"}
    assert decode(record, b"p1") == Event("delete", "p1")
    for key, point in (b"u7", [1, 2]), (None, [1, 2]), (b"p1", [0, 0]):
        assert decode(record | {"point": point}, key) == Event("delete", subject="u7")


@pytest.mark.parametrize("metric", [GEO, Metric("cosine", 40), Metric("hausdorff")], ids=str)
@pytest.mark.parametrize("more", [{}, {"subject": "u7"}, {"subject": [], "ts": "noon"}])
def test_a_null_point_removes_and_a_missing_one_is_rejected(metric, more):
    assert decode({"id": 1, "point": None} | more, metric=metric) == Event("null point", "1")
    assert decode({"id": 1}, metric=metric) == Reject(0, reasons.NO_POINT)
    assert decode({"point": None} | more, metric=metric) == Reject(0, reasons.NO_TARGET, True)


@pytest.mark.parametrize("request_", ["r" * 1025, ["a"]])
def test_a_bad_request_is_reported_and_its_removal_is_carried_out(request_):
    events, rejects = decoded([{"op": "forget", "subject": "u7", "request": request_}])
    assert (events.subjects.texts(), events.requests) == (["u7"], {})
    assert rejects == [Reject(0, reasons.BAD_REQUEST, False)]


@pytest.mark.parametrize("dimensions", [3, 384])
def test_base64_vectors_among_lists(dimensions):
    vectors = np.random.default_rng(0).normal(size=(4, dimensions)).astype("<f4")
    vectors[3, 1] = np.nan
    texts = [base64.b64encode(vector).decode() for vector in [*vectors, vectors[0, 1:]]]
    points = [texts[0], vectors[1].tolist(), *texts[2:], "?" + texts[0][1:]]
    found = decode_all(
        [{"id": 1, "point": point} for point in points], metric=Metric("cosine", dimensions)
    )
    assert [event.point for event in found[:3]] == vectors[:3].tolist()
    assert [reject.cause for reject in found[3:]] == [
        "a coordinate is not finite",
        reasons.WRONG_DIMENSIONS,
        reasons.BAD_POINT,
    ]


@pytest.mark.parametrize(
    "text",
    [
        "[ 1.   -2.5\n  3e0]",
        "{1,-2.5,3}",
        "(1.0, -2.5, 3.0)",
        "[np.float32(1.0), np.float32(-2.5), np.int64(3)]",
        "array([1. , -2.5,  3. ], dtype=float32)",
        "tensor([1.0, -2.5, 3.0])",
    ],
)
def test_vectors_as_text(text):
    assert decode({"id": 1, "point": text}, metric=Metric("euclidean", 3)).point == [1, -2.5, 3]
    cut = decode({"id": 1, "point": text.replace("-2.5", "...")}, metric=Metric("euclidean", 3))
    assert cut == Reject(0, reasons.BAD_POINT)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"id": None}, reasons.NO_ID),
        ({"id": ""}, reasons.NO_ID),
        ({"id": "é" * 513}, reasons.BAD_ID),
        ({"subject": 1.5}, reasons.BAD_SUBJECT),
        ({"point": "(52.5, 13.4)"}, reasons.BAD_POINT),
        ({"point": [1]}, reasons.WRONG_DIMENSIONS),
        ({"point": [1, 2, 3]}, reasons.WRONG_DIMENSIONS),
        ({"point": [True, 2]}, reasons.BAD_POINT),
        ({"point": ["1", "2"]}, reasons.BAD_POINT),
        ({"point": "Berlin"}, reasons.BAD_POINT),
        ({"point": [52, 113]}, "latitude is beyond ±90: are longitude and latitude swapped?"),
        ({"point": [181, 0]}, "longitude is beyond ±180"),
        ({"ts": "yesterday"}, reasons.BAD_TIME),
        ({"ts": "2026-02-30T00:00:00Z"}, reasons.BAD_TIME),
        ({"ts": True}, reasons.BAD_TIME),
        ({"ts": 1e300}, reasons.BAD_TIME),
        ({"ts": "2026-01-05T10:00:00[Asia/Seoul]"}, reasons.BAD_TIME),
    ],
)
def test_bad_inserts(change, cause):
    assert decode(INSERT | change) == Reject(0, cause, maybe_removal=False)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (b'{"op":"delete","id":"p1"', reasons.NOT_JSON),
        (b'{"id":1}{"id":2}', reasons.NOT_JSON),
        (b'{"a":' * 100_000 + b"1" + b"}" * 100_000, reasons.NOT_JSON),
        (b"42", reasons.NOT_OBJECT),
        (b'{"op":"remove","id":"p1"}', reasons.BAD_OP),
        (b'{"op":"delete"}', reasons.NO_TARGET),
        (b"\0\0\0\0\x01\x04p1", reasons.NEEDS_REGISTRY),
        (b'{"op":"d","before":{"id":1},"after":null}', reasons.NEEDS_DEBEZIUM),
        (b'{"id":1,"point":[1,2],"x":"%s"}' % (b"x" * reasons.MAX_RECORD_BYTES), reasons.TOO_LARGE),
    ],
    ids=lambda value: value[:20],
)
def test_what_may_have_been_a_removal(value, cause):
    assert decode(value) == Reject(0, cause, maybe_removal=True)


@pytest.mark.parametrize(
    "flaw",
    [
        b'"ts":"yesterday"',
        b'"point":[NaN,1e999]',
        b'"point":[500,500]',
        b'"point":"here"',
        b'"subject":{}',
        b'"request":["a"]',
        b'"request":"%s"' % (b"r" * 1025),
        b'"note":"\xff\\ud800"',
        b'"count":%s' % (b"9" * 5000),
    ],
    ids=lambda flaw: flaw[:20],
)
def test_a_removal_that_names_its_target_is_carried_out(flaw):
    assert decode(b'{"op":"forget","id":"p1",%s}' % flaw) == Event("forget", "p1")


def test_a_byte_order_mark():
    assert decode(b'\xef\xbb\xbf{"id":"p1","point":[13.405,52.52]}') == INSERTED


@pytest.mark.parametrize("dimensions", [20, 384])
def test_embeddings(dimensions):
    ones = [1.0] * (dimensions - 1)
    points = [[0.5, *ones], [2, *ones], [True, *ones], [1e39, *ones], [1e-60] * dimensions, ones]
    found = decode_all(
        [{"id": 1, "point": point} for point in points], metric=Metric("cosine", dimensions)
    )
    assert [event.point for event in found[:2]] == points[:2]
    assert [reject.cause for reject in found[2:]] == [
        reasons.BAD_POINT,
        "a coordinate is not finite",
        "a zero vector has no direction",
        reasons.WRONG_DIMENSIONS,
    ]


def test_trajectories():
    longest = [[1, 2]] * MAX_VERTICES
    good = [[[1, 2]], longest]
    bad = [[], [*longest, [1, 2]], [1, 2], [[1, 2], [3]], [[1, 2], [200, 2]]]
    found = decode_all(
        [{"id": 1, "point": point} for point in bad + good], metric=Metric("geo-hausdorff")
    )
    assert [event.point for event in found[5:]] == good
    assert [reject.cause for reject in found[:5]] == [
        reasons.WRONG_LENGTH,
        reasons.WRONG_LENGTH,
        reasons.BAD_TRAJECTORY,
        reasons.WRONG_DIMENSIONS,
        "longitude is beyond ±180",
    ]
