"""The check of a mapping on sampled records, without a broker."""

import base64
from contextlib import nullcontext

import pytest

from tests.worker.decode.support import GEO, as_bytes
from worker.config.mapping import Mapping
from worker.config.settings import Settings
from worker.decode.records import RecordDecoder
from worker.errors import UsageError
from worker.kafka.admin import Watermarks
from worker.operations.mapping_check import examine, require_consistent
from worker.operations.sampling import spread

RIGHT = {"id_field": "post_id", "subject_field": "user.id", "point_field": "place"}
JUNK = [b"junk", {"other": 1}, {"post_id": 1, "place": "nowhere"}] * 10


def posts(count=30, **more):
    return [
        {"post_id": n, "user": {"id": f"u{n}"}, "place": [1, 2], "likes": {"alice": 1}} | more
        for n in range(count)
    ]


def problem(*stretches, key=lambda value: None, **settings):
    mapping = Mapping(**settings)
    sample = [[(as_bytes(key(value)), as_bytes(value)) for value in each] for each in stretches]
    return examine(RecordDecoder(GEO, mapping), mapping, sample)[0]


@pytest.mark.parametrize(
    "wrong",
    [
        {"subject_field": "user_id"},
        {"subject_field": "user.idd"},
        {"id_field": "post"},
        {"id_field": "tenant,post_id"},
        {"point_field": "plac"},
        {"time_field": "created"},
        {"op_field": "action"},
        {"deleted_field": "status", "deleted_values": ("gone",)},
        {"deleted_field": "liks"},
    ],
    ids=str,
)
def test_a_field_that_no_insert_has(wrong):
    found = problem(posts() + posts(1, user=None), **RIGHT | wrong)
    assert f"no sampled insert has the {next(iter(wrong)).replace('_', '-')}" in found
    assert "likes, place, post_id, user" in found


def test_one_insert_is_enough():
    assert "subject-field" in problem(posts(1), **RIGHT | {"subject_field": "author"})
    assert "point-field" in problem(posts(1), **RIGHT | {"point_field": "plac"})


def test_names_are_shown_and_data_is_not():
    records = [post | {f"bob{n}": 1, "carol@example.org": 1} for n, post in enumerate(posts())]
    found = problem(records, **RIGHT | {"subject_field": "author"})
    assert found.endswith("the fields likes, place, post_id, user, user.id")


@pytest.mark.parametrize(
    "stretches",
    [
        [],
        [[]],
        [[{"op": "delete", "post_id": 1}, {"op": "forget", "subject": "u"}] * 50],
        [JUNK[:9]],
        [JUNK, posts(), JUNK, JUNK],
        [JUNK, [{"op": "delete", "post_id": 1}] * 200],
        [posts(user=None)],
        [posts(user={"id": None})],
        [posts(user={}) + posts(1)],
    ],
)
def test_what_must_not_stop_a_worker(stretches):
    assert problem(*stretches, **RIGHT, deleted_field="removed") is None


def test_an_id_that_only_the_key_has():
    records = [{"point": [1, 2]}] * 3
    assert problem(records, key=lambda _: {"post_id": 1}, id_field="post_id") is None
    assert "the key is the id" in problem(records, key=lambda _: b"1", id_field="post_id")


def test_a_mapping_that_rejects_nearly_all():
    found = problem(posts(), [*posts(), *[None] * 30], key=lambda _: b"1")
    assert found.startswith("60 of 90 sampled records are rejected, most because there is no point")
    assert "set format to debezium" in problem([{"op": "c", "after": {"id": 1}}])


def test_upper_case_fields():
    records = [{"ID": "k1", "POINT": [1, 1], "SUBJECT": "u1"}] * 2
    assert "set id-field to ID" in problem(records)
    assert "set point-field to POINT" in problem(records, id_field="ID")
    assert problem(records, id_field="ID", point_field="POINT") is None


def test_a_topic_of_removals_needs_one_of_its_targets():
    feed = [{"post_id": 1}] * 2
    assert problem(feed, **RIGHT, holds="deletes") is None
    assert "subject-field 'user'" in problem(feed, holds="forgets", subject_field="user")


def test_numeric_ids_whose_base64_has_no_padding():
    def changes(ids):
        return [{"op": "c", "after": {"id": id_, "point": [1, 2]}} for id_ in ids]

    encoded = [base64.b64encode(n.to_bytes(3)).decode() for n in range(100_000, 100_100)]
    assert "decimal.handling.mode" in problem(changes(encoded), format="debezium")
    assert problem(changes(f"p{n}" for n in range(100, 200)), format="debezium") is None


def test_two_keys_with_one_id():
    rows = [{"tenant": tenant, "id": 77, "point": [1, 2]} for tenant in (1, 2)]

    def key(row):
        return {"tenant": row["tenant"], "id": row["id"]}

    assert "set id-field" in problem(rows, key=key)
    assert "set id-field to tenant,id" in problem(rows, key=key, id_field="id")
    assert problem(rows, key=key, id_field="tenant,id") is None


@pytest.mark.parametrize("sizes", [[0], [7, 0], [10**12], [10**9] * 1000, [5, 10**6]], ids=len)
def test_a_sample_is_small_and_reaches_both_ends(sizes):
    spans = {number: Watermarks(100, 100 + size) for number, size in enumerate(sizes)}
    ranges = list(spread(spans, most=500, stretches=6))
    assert len(ranges) <= 12
    assert min(sum(sizes), 400) <= sum(end - first for _, first, end in ranges) <= 520
    for number in {number for number, _, _ in ranges}:
        own = [(first, end) for each, first, end in ranges if each == number]
        assert (own[0][0], own[-1][1]) == spans[number]


@pytest.mark.parametrize("id_", [42, 0x01020304, 0x41424344, 0x4142434445464748])
def test_binary_keys_stop_a_worker_if_a_tombstone_needs_them(id_):
    key = id_.to_bytes(8 if id_ >> 32 else 4)
    inserts = [{"id": id_, "point": [1, 2]}] * 3
    assert problem(inserts, key=lambda _: key) is None
    assert "the keys are binary" in problem([*inserts, None], key=lambda _: key, id_prefix="p")


def test_one_binary_key_among_many_is_junk():
    inserts = [{"id": 1, "point": [1, 2]}] * 20
    assert problem([*inserts, None], key=lambda value: b"1" if value else b"\xff") is None


def test_a_table_of_removals():
    users = [{"id": 1, "user": 7}]
    settings = {"holds": "forgets", "subject_field": "user"}
    assert "set remove-on" in problem(users, key=lambda _: {"id": 1}, **settings)
    settings["remove_on"] = "delete"
    assert problem(users * 30, key=lambda _: b"7", **settings) is None
    assert "the keys are not the subjects" in problem(users, key=lambda _: b"1", **settings)
    assert "subject-field 'usr'" in problem(users, **settings | {"subject_field": "usr"})


def test_flattened_rows_show_that_a_topic_is_a_table():
    def is_table(key, value):
        sample = [[(as_bytes(key), as_bytes(value))]]
        return examine(RecordDecoder(GEO, Mapping()), Mapping(), sample)[1]

    row = {"id": 1, "point": [1, 2]}
    assert is_table({"id": 1}, row)
    assert is_table(None, row | {"__deleted": "false"})
    assert not is_table(b"1", row)
    assert not is_table({"id": 1}, None)


MODERATION = {"holds": "deletes", "remove_on": "insert", "id_field": "post_id"}


@pytest.mark.parametrize(
    ("shared", "topics", "refusal"),
    [
        (None, [{}, {}], "two tables"),
        ("row-", [{}, {}], "two tables"),
        (None, [{}, {}, {"id_prefix": "photo-"}], "two tables"),
        (None, [{}, {"id_prefix": "photo-"}], None),
        (None, [{"id_prefix": "post-"}, {"id_prefix": "post-"}], None),
        ("", [{}, {}], None),
        (None, [{"id_prefix": "db1"}, {"id_prefix": "db10"}], "only adds digits"),
        (None, [{}, {"format": "json"}, {"format": "json"}], None),
        (None, [{}, MODERATION], None),
        (None, [{"id_prefix": "post-"}, MODERATION], "would match no point"),
        (None, [{"id_prefix": "post-"}, MODERATION | {"id_prefix": "psot-"}], "would match no"),
        (None, [{"id_prefix": "post-"}, MODERATION | {"id_prefix": "post-"}], None),
        (None, [{"id_prefix": "post-"}, MODERATION | {"id_prefix": ""}], None),
        (None, [{}, {"holds": "forgets", "subject_field": "id"}], "set remove-on"),
    ],
    ids=str,
)
def test_the_settings_must_say_which_topics_share_their_ids(shared, topics, refusal):
    default = Mapping(format="debezium", id_prefix=shared)
    mappings = {f"t{number}": default.overridden(each) for number, each in enumerate(topics)}
    settings = Settings(topics=tuple(mappings), default_mapping=default, topic_mappings=mappings)
    tables = [topic for topic, mapping in mappings.items() if mapping.format == "debezium"]
    with pytest.raises(UsageError, match=refusal) if refusal else nullcontext():
        require_consistent(settings, tables)
