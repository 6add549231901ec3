import zipfile
from datetime import date, datetime, time

import openpyxl
import pytest

from tests.worker.decode.support import TEN_O_CLOCK_US, Event
from tests.worker.files.support import read
from worker.errors import UsageError

pytestmark = pytest.mark.filterwarnings("error::DeprecationWarning")

TABLE = [["id", "lat", "lon", "time"], [7, 52.525, 13, datetime(2026, 1, 5, 10)]]
EVENT = Event("insert", "7", [13, 52.525], time_us=TEN_O_CLOCK_US)


@pytest.fixture
def saved(tmp_path):
    def saved(**sheets):
        workbook = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = workbook.create_sheet(name)
            for row in rows:
                sheet.append(row)
        workbook.save(tmp_path / "input")
        return tmp_path / "input"

    return saved


@pytest.mark.parametrize("flags", [{}, {"decimal": ","}])
def test_rows_keep_their_numbers_below_a_title(saved, flags):
    path = saved(posts=[[], ['Posts; "all"\nof them'], [], *TABLE])
    assert read(path, **flags)[1] == {5: EVENT}


def test_a_date_and_a_time_of_day(saved):
    rows = [["id", "lat", "lon", "date", "time"], ["7", "52.525", 13, date(2026, 1, 5), time(10)]]
    assert read(saved(posts=rows))[1] == {2: EVENT}


def test_several_sheets_need_a_choice(saved):
    path = saved(notes=[["Read me"]], posts=TABLE)
    with pytest.raises(UsageError, match="the sheets 'notes', 'posts': set sheet"):
        read(path)
    with pytest.raises(UsageError, match="but the sheets are"):
        read(path, sheet="post")
    assert read(path, sheet="posts")[1] == {2: EVENT}


def test_unusable_workbooks(saved):
    with pytest.raises(UsageError, match="rounded"):
        read(saved(posts=[["id", "x", "y"], [1372636858620000589, 1, 2]]))
    with pytest.raises(UsageError, match="no rows"):
        read(path := saved())
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("posts.csv", "x,y\n1,2\n")
    with pytest.raises(UsageError, match="unzip it"):
        read(path)
