import pytest

from tests.worker.tuning.test_sample import LINE, batch
from worker.cli.options import settings_of
from worker.events import INSERT
from worker.tuning.sample import Sample
from worker.tuning.suggest import suggestions


@pytest.mark.parametrize(("days", "half_life"), [(36_600, "36600d"), (36_601, "none")])
def test_a_suggested_half_life_is_within_the_limit(days, half_life):
    sample = Sample(LINE, 0)
    sample.add_all([batch([(INSERT, f"p{at}", "", at * days * 864) for at in range(101)])])
    found = suggestions(sample, settings_of(), has_times=True).settings
    assert {each.key: each.value for each in found}["half_life"] == half_life
