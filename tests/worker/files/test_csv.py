"""Text tables as people and spreadsheets save them: the clean file's result, or a message."""

import gzip
import io
import sys
from datetime import UTC, datetime

import pytest

from tests.worker.decode.support import GEO, TEN_O_CLOCK_US, Event
from tests.worker.files.support import read
from worker.decode import reasons
from worker.errors import UsageError
from worker.events import Reject
from worker.files import cells, delimited, source

CLEAN = """\
id,lat,lon,time,note
007,52.52,13.405,2026-01-05T10:00:00Z,a
p2,-33.875,151.25,2026-01-25T22:00:00Z,b
"""
MOMENTS = [datetime(2026, 1, 5, 10, tzinfo=UTC), datetime(2026, 1, 25, 22, tzinfo=UTC)]
TIMES_US = [round(moment.timestamp() * 1e6) for moment in MOMENTS]
EVENTS = [
    Event("insert", "007", [13.405, 52.52], time_us=TIMES_US[0]),
    Event("insert", "p2", [151.25, -33.875], time_us=TIMES_US[1]),
]
SAVED = {
    "as it is": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": '"' + CLEAN.translate({44: '","', 46: ",", 10: '"\n"'})[:-1],
    "a separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "a byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,,\n"),
    "a title": "Posts by place, 2026,,,\nExported on 2026-02-01\n\n" + CLEAN,
    "spaces": CLEAN.replace(",", " , "),
    "other names": CLEAN.replace("id,lat,lon,time", "ID,Latitude (°),LNG,TimeStamp"),
    "prefixed names": CLEAN.replace("lat,lon", "pickup_latitude,pickup_longitude"),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "a repeated header": CLEAN.replace("p2", "id,lat,lon,time,note\np2"),
    "a note on two lines": CLEAN.replace(",a\n", ',"a, ""b""\nc"\n'),
    "a typographic minus": CLEAN.replace("-33", "−33"),
    "compass points": CLEAN.replace("-33.875", "33.875° S"),
}


@pytest.fixture
def rows(tmp_path):
    def rows(content, **settings):
        path = tmp_path / "table"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(read(path, **settings)[1].values())

    return rows


def points(events):
    return [event.point for event in events]


@pytest.mark.parametrize("way", SAVED)
def test_ways_of_saving(rows, way):
    assert rows(SAVED[way]) == EVENTS


def test_gzip_and_a_stray_byte_in_a_column_that_is_not_used(rows):
    assert rows(gzip.compress(CLEAN.replace(",a", ",é").encode("cp1252"))) == EVENTS


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32", "cp1252", "utf-8-sig"])
@pytest.mark.parametrize("text", ["id,x,y\né€,1,2", '[{"id":"é€","point":[1,2]}]'])
def test_encodings(rows, encoding, text):
    [event] = rows(gzip.compress(text.encode(encoding)), encoding=encoding)
    assert (event.id, event.point) == ("é€", [1, 2])


def test_characters_that_straddle_reads(rows):
    ids = [f"€😀{number}" for number in range(9000)]
    table = "id,x,y\n" + "".join(f"{name},1,2\n" for name in ids)
    assert [event.id for event in rows(table.encode("utf-16"), encoding="utf-16")] == ids


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode())))
    file, found = read("-")
    assert (file.metric, file.schema.has_ids, file.has_times) == (GEO, True, True)
    assert found == {2: EVENTS[0], 3: EVENTS[1]}
    assert str(file.schema) == (
        "metric geo; longitude from 'lon'; latitude from 'lat'; ids from 'id'; times from 'time'"
    )


@pytest.mark.parametrize(
    "spelling",
    [
        "%d/%m/%Y %H:%M",
        "%m/%d/%Y %I:%M:%S %p",
        "%d.%m.%y %H:%M:%S",
        "%Y/%m/%d %H:%M",
        "%d-%b-%Y %H:%M",
        "%B %d, %Y at %I:%M %p",
        "%a, %d %b %Y %H:%M:%S +0000",
        "%Y%m%d%H%M%S",
    ],
)
def test_spellings_of_dates(rows, spelling):
    table = "x,y,time\n" + "".join(f'1,2,"{moment:{spelling}}"\n' for moment in MOMENTS)
    assert [event.time_us for event in rows(table)] == TIMES_US


def test_a_date_and_a_time_in_two_columns(rows):
    assert rows("date,time,x,y\n2026-01-05,10:00:00,1,2\n")[0].time_us == TEN_O_CLOCK_US


@pytest.mark.parametrize(
    ("time", "message", "date_format"),
    [
        ("05/01/2026 10:00", "row 2 .* day-first or month-first", "day-first"),
        ("01/05/2026 10:00", "row 2 .* day-first or month-first", "month-first"),
        ("46027.416666666664", "excel or epoch", "excel"),
        ("10h 5.1.2026", "set date-format", "%Hh %d.%m.%Y"),
    ],
)
def test_unclear_dates_need_a_format(rows, time, message, date_format):
    table = "x,y,time\n" + f"1,2,{time}\n" * 2
    with pytest.raises(UsageError, match=message):
        rows(table)
    assert rows(table, date_format=date_format)[0].time_us == TEN_O_CLOCK_US
    assert points(rows(table, time_field="none")) == [[1, 2]] * 2


def test_a_blank_time_is_that_of_the_row_above(rows, monkeypatch):
    monkeypatch.setattr(source, "BATCH_ROWS", 3)
    times = ["", "100", "200", "", "", "", "", "300", ""]
    found = rows("x,y,time\n" + "".join(f"1,2,{time}\n" for time in times))
    assert [event.time_us / 1e8 for event in found] == [1, 1, 2, 2, 2, 2, 2, 3, 3]


def test_a_point_before_three_digits_is_in_doubt_between_tabs(rows):
    assert points(rows("x,y\n590.497,3.897")) == [[590.497, 3.897]]
    assert points(rows("x\ty\n590.497\t0.897")) == [[590.497, 0.897]]
    with pytest.raises(UsageError, match="set decimal"):
        rows("x\ty\n590.497\t3.897")


def test_an_unclear_decimal_mark_needs_a_setting(rows):
    table = "x;y\n1,234;5,678\n"
    with pytest.raises(UsageError, match="decimals or thousands: set decimal"):
        rows(table)
    assert points(rows(table, decimal=",")) == [[1.234, 5.678]]
    assert points(rows(table, decimal=".")) == [[1234, 5678]]
    assert points(rows(table + "1.000,5;2\n")) == [[1.234, 5.678], [1000.5, 2]]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("p3,,1", reasons.NO_COORDINATE),
        ("p3,,", delimited.BLANK_POINT),
        ("p3,N/A,N/A", reasons.BAD_COORDINATE),
        ("p3,N/A,1", reasons.BAD_COORDINATE),
        ("p3,NaN,1", "a coordinate is not finite"),
        ('p3,"1,5",1', cells.BAD_DECIMAL),
        ("p3,151.2,-33.8", "latitude is beyond ±90: are longitude and latitude swapped?"),
        ("p3,1,5,2,5,2026-01-05,c", delimited.EXTRA_CELLS),
        ('"p"3,1,2', delimited.BAD_QUOTES),
        ("p3,1,2,soon", cells.BAD_DATE),
        (",1,2", reasons.NO_ID),
        ("Total,18.645,164.655", delimited.TOTALS),
    ],
)
def test_a_bad_row_costs_only_itself(rows, row, cause):
    *events, reject = rows(CLEAN + row)
    assert (events, reject.row, reject.cause) == (EVENTS, 4, cause)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("from_lat,from_lon,to_lat,to_lon\n1,2,3,4", "'from_lon', 'to_lon', 'from_lat', 'to_lat'"),
        ("lat,Latitude,lon\n1,2,3", "'lat', 'Latitude' could each be meant"),
        ("lat,lon,lat\n1,2,3", r"'lat \(1\)', 'lat \(3\)'"),
        ("lat,laenge\n1,2", "unclear which fields are longitude"),
        ("name,town\nAda,Bonn", "no coordinates found"),
        ("id,x,y\n1.23457E+17,1,2", "rounded"),
        ('id,x,y\np1,1,2\n"p2,1,2\np3,1,2\n', "line 3 opens a quote"),
        ("x,y\n" + "1" * (reasons.MAX_RECORD_BYTES + 1), "line 2: the record is larger"),
        (CLEAN.encode("utf-16"), "set encoding"),
        ("id,x,y\ncafé,1,2".encode("cp1252"), "not utf-8: set encoding"),
        ("x,y,date\n1,2,25/01/2026\n1,2,01/25/2026\n1,2,01/02/2026", "no clear order"),
        ('<?xml version="1.0"?><kml>', "KML, is not read"),
        ("Standort,price\n48.1|11.5,9", "'Standort' may hold positions"),
        ("emb,price\n[0.1 0.2 ... 0.9],9", "'emb' may hold the point"),
        ("RACEID,acid\n7,0.5", "'RACEID' may be an id"),
        ('{"n":3,"at":{"geo":{"Lat":1,"Lon":2}}}', "'at' may hold the point"),
        ("e,n\n0.1 0.2 0.3,4", "'e' may hold the point"),
        ("embedding,n\n[0.1 0.2 ... 0.9],9", "cut short with"),
        ("geohash,price\nu33dc0,9", "'geohash' may hold the point"),
        ("lat,where,price\nnorth,east,9", "unclear which"),
        (b"PK\x03\x04", "workbook"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cut short"),
    ],
    ids=lambda value: value[:20],
)
def test_unusable_files(rows, content, message):
    with pytest.raises(UsageError, match=message):
        rows(content)


def test_a_missing_file_and_an_empty_one(tmp_path):
    path = tmp_path / "posts.csv"
    with pytest.raises(UsageError, match=r"can't read .*posts\.csv: No such file"):
        read(path)
    for content in ("", "id,lat,lon\n"):
        path.write_text(content)
        with pytest.raises(UsageError, match="has no rows"):
            read(path)


@pytest.mark.parametrize(
    ("table", "settings", "point"),
    [
        ("Y,X,label\n2,1,9", {}, [1, 2]),
        ("x,y,z,mass\n1,2,3,9", {}, [1, 2, 3]),
        (",user_id,height,weight,label\n0,9,1,2,9", {}, [1, 2]),
        ("a,b,c,d\n1,2,3,4", {"columns": "D,1-2"}, [4, 1, 2]),
        ("lat,lon,depth\n2,1,9", {"columns": "lat,lon"}, [1, 2]),
        ("north,east\n2,1", {"lon_field": "east", "lat_field": "north"}, [1, 2]),
        ('embedding,score\n"[1, 2, 3]",9', {"metric": "cosine"}, [1, 2, 3]),
        ("customerID,order_key,a,b,day\n7,8,1,2,2026-01-05", {}, [1, 2]),
        ("acid,sugar\n1.0,2", {}, [1, 2]),
        ("pickupLAT,pickupLON,fare\n2,1,9", {}, [1, 2]),
        ("lAtItUdE,LongiTude,fare\n2,1,9", {}, [1, 2]),
        ('v,n\n"[1. 2.\n 3e0]",9', {}, [1, 2, 3]),
        ('v,n\n"{1,2,3}",9', {}, [1, 2, 3]),
        ('v,n\n"(1.0, 2.0, 3.0)",9', {}, [1, 2, 3]),
        ("embedding,n\nAACAPwAAAEAAAEBA,9", {}, [1, 2, 3]),
        ('embedding,n\n"1.0,2.0,3.0",9', {}, [1, 2, 3]),
        ("e,n\n1 2 3,9", {"point_field": "e"}, [1, 2, 3]),
        ('point,lat,lon\n"(2.0, 1.0)",2,1', {}, [1, 2]),
        ("WKT,name\nPOINT (1 2),a", {}, [1, 2]),
        ('POLYLINE,fare\n"[[1,2],[3,4]]",9', {"metric": "geo-hausdorff"}, [[1, 2], [3, 4]]),
        ("0,1,2,label\n1.0,2.0,3.0,a", {}, [1, 2, 3]),
        ("p1,0,1\np2,0.5,0.7", {}, [0, 1]),
        ("x1,x2,x3,label\n1,2,3,9", {}, [1, 2, 3]),
        ("x,y,z,tag1,tag2\n1,2,3,a,b", {"metric": "cosine"}, [1, 2, 3]),
        ("pm10,pm25,ozone\n1,2,3", {}, [1, 2, 3]),
        ('position,n\n"[1, 200]",9', {}, [1, 200]),
        ('location,n\n"[1, 2]",9', {"metric": "geo"}, [1, 2]),
        ('location,n\n"(1, 2)",9', {"metric": "euclidean"}, [1, 2]),
        ("1.5,2,tcp\n1.5,2,udp", {}, [1.5, 2]),
        ("  1.5   2\n  1.5   2", {}, [1.5, 2]),
    ],
)
def test_finding_the_point(rows, table, settings, point):
    first = rows(table, id_prefix="row-", **settings)[0]
    assert (first.id, first.point) == ("row-1", point)


def test_a_column_that_is_not_there(rows):
    with pytest.raises(UsageError, match=r"(?s)id-field names 'key', which .*'id' .*'lat' "):
        rows(CLEAN, id_field="key")


def test_whole_numbers_that_were_saved_as_floats(rows):
    assert [event[1:4:2] for event in rows("id,subject,x,y\n1.0,7.0,1,2\n2.0,,1,2")] == [
        ("1", "7"),
        ("2", ""),
    ]
    assert [event.id for event in rows("id,x,y\n1.0,1,2\n1.1,1,2")] == ["1.0", "1.1"]


def test_removals(rows):
    table = "op,id,subject,x,y,gone\n,1,u,1,2,\ndelete,1,,,,\nforget,,u,,,\n,2,u,1,2,yes\ndrop,3"
    *events, reject = rows(table, deleted_field="gone")
    assert [event[:4] for event in events] == [
        ("insert", "1", [1, 2], "u"),
        ("delete", "1", None, ""),
        ("forget", "", None, "u"),
        ("delete", "2", None, ""),
    ]
    assert reject == Reject(6, reasons.BAD_OP, True)


@pytest.mark.parametrize("name", ["42", "p42"])
def test_a_list_of_ids_to_forget(rows, name):
    found = rows(f"post\n{name}\n", holds="forgets", id_field="post")
    assert [event[:2] for event in found] == [("forget", name)]


@pytest.mark.parametrize(
    ("date_format", "day"),
    [
        *(
            ("year-first", day)
            for day in ("26/01/05", "26.01.05", "26-01-05", "26-Jan-05", "260105")
        ),
        *(("day-first", day) for day in ("05/01/26", "05-Jan-26", "050126", "05012026", "5012026")),
        *(("month-first", day) for day in ("01/05/26", "010526", "1052026", "20260105")),
    ],
)
def test_a_named_order_holds_for_every_spelling(rows, date_format, day):
    [event] = rows(f"x,y,date\n1,2,{day}", date_format=date_format)
    assert event.time_us == TEN_O_CLOCK_US - 10 * 3600 * 10**6


@pytest.mark.parametrize("batch_rows", [2, 100])
def test_keys_are_checked_in_every_batch(rows, monkeypatch, batch_rows):
    def subjects(*cells):
        table = "subject,x,y\n" + "".join(f"{cell},1,2\n" for cell in cells)
        return [event.subject for event in rows(table)]

    monkeypatch.setattr(source, "BATCH_ROWS", batch_rows)
    assert subjects("", "", "42.0") == ["", "", "42"]
    assert subjects("41", "42", "42.0", "", "43") == ["41", "42", "42", "", "43"]
    assert subjects("a", "b", "42.0") == ["a", "b", "42.0"]
    with pytest.raises(UsageError, match="rounded"):
        subjects("1", "2", "1.23E+17")


def test_text_after_keys_that_were_read_as_whole_numbers(rows, monkeypatch):
    monkeypatch.setattr(source, "BATCH_ROWS", 2)
    with pytest.raises(UsageError, match="later holds other text"):
        rows("id,x,y\n1.0,1,2\n2.0,1,2\n2.1,1,2")


def test_an_apostrophe_that_export_would_not_add_is_kept(rows):
    found = rows("id\n'tis\n'-5\n'-a\n-b\n'a'", holds="deletes")
    assert [event.id for event in found] == ["'tis", "'-5", "-a", "-b", "'a'"]


@pytest.mark.parametrize(
    ("table", "field", "targets"),
    [
        ("alice\nbob\ncarol", "1", "alice bob carol"),
        ("alice", "1", "alice"),
        ("long\ndate\nid", "1", "long date id"),
        ("p1,\np2,\np3,spam\np4,", "1", "p1 p2 p3 p4"),
        ("p1\np2,spam\np3,spam", "1", "p1 p2 p3"),
        ("p1,NA\np2,3\np3,4", "1", "p1 p2 p3"),
        ("spam,7\nspam,8", "2", "7 8"),
        ("ID,reason\np1,\np2,spam", "1", "p1 p2"),
        ("post,lat,lon\np1,1,2", "1", "p1"),
        ("post,reason\nx,time\np2,", "post", "x p2"),
        ("To delete\n\npost\np1", "post", "p1"),
        ("To delete\npost,reason\np1,spam", "post", "p1"),
        ("sep=;\npost;reason\np1;spam", "post", "p1"),
    ],
)
def test_no_row_of_removals_is_taken_for_a_header_or_a_title(rows, table, field, targets):
    assert [event.id for event in rows(table, holds="deletes", id_field=field)] == targets.split()
    forgets = rows(table, holds="forgets", subject_field=field)
    assert [event.subject for event in forgets] == targets.split()


@pytest.mark.parametrize(
    ("table", "field", "message"),
    [
        ("user_id\nalice", "1", "line 1 may be a header"),
        ("post\n7\n8", "1", "line 1 may be a header"),
        (",0\n0,p1\n1,p2", "2", "line 1 may be a header"),
        ("a1\nb2\nid\np3", "id", "line 2 is above the header"),
        ("alice\nbob", "user", "id-field names 'user'"),
        ("auth0|1a\nauth0|2b", "1", "may separate columns or be part of an id"),
    ],
)
def test_a_row_that_may_be_a_removal_or_a_header_gets_a_message(rows, table, field, message):
    with pytest.raises(UsageError, match=message):
        rows(table, holds="deletes", id_field=field)


def test_a_bar_separates_removals_only_if_it_separates_their_header(rows):
    found = rows("subject\nauth0|1a\nauth0|2b", holds="forgets")
    assert [event.subject for event in found] == ["auth0|1a", "auth0|2b"]
    assert [event.id for event in rows("id|why\np1|spam", holds="deletes")] == ["p1"]


def test_a_removal_that_equals_the_header_is_reported(rows):
    _, reject = rows("user\nalice\nuser", holds="forgets", subject_field="user")
    assert (reject.row, reject.cause) == (3, delimited.REPEATED_HEADER)


@pytest.mark.parametrize("gap", [",", "NA,NA", "null,null", "1,", "#N/A,2"])
@pytest.mark.parametrize("count", [1, 5])
def test_first_rows_without_a_point_are_not_a_header(rows, gap, count):
    table = f"p1,{gap}\n" * count + "p2,1,2\np3,3,4"
    flags = {"id_field": "1", "columns": "2,3"}
    found = rows(table, **flags)
    assert [each.row for each in found[:-2]] == list(range(1, count + 1))
    assert points(found[-2:]) == [[1, 2], [3, 4]]


def test_first_rows_of_events_without_a_header(rows):
    flags = {"op_field": "1", "id_field": "2"}
    for table in ("delete,p1\ndelete,p2", "delete,p1,,\ninsert,p2,1.5,2\ninsert,p2,1.5,2"):
        assert rows(table, **flags)[0][:2] == ("delete", "p1")
    found = rows("p1,POINT (1 2)\np2,POINT (3 4)", id_field="1", point_field="2")
    assert points(found) == [[1, 2], [3, 4]]
