"""With `append`, each insert adds a vertex to its id's trajectory."""

import pytest

from algorithms.core.metric import MAX_VERTICES
from tests.events import delete, forget, insert
from tests.worker.pipeline.rig import Rig


def tracking(**flags):
    return Rig(metric="geo-hausdorff", append=True, **flags)


def test_vertices_join_within_a_batch_across_batches_and_after_a_restart():
    rig = tracking(shards=2)
    whole = Rig(metric="geo-hausdorff", shards=2)
    rig.read(insert("a", (1, 0)), insert("b", (5, 5)), insert("a", (2, 0)), insert("a", (3, 0)))
    rig.publish()
    rig.restart()
    rig.read(insert("a", (4, 0)), insert("b", (6, 6)), delete("b"), insert("b", (7, 7)))
    whole.read(insert("a", [[1, 0], [2, 0], [3, 0], [4, 0]]), insert("b", [[7, 7]]))

    assert rig.live() == whole.live()
    assert rig.snapshot()["kcenter"] == whole.snapshot()["kcenter"]


def test_at_the_limit_the_oldest_vertices_go():
    rig = tracking()
    fixes = [insert("a", (n / 1000, 0)) for n in range(MAX_VERTICES + 2)]
    rig.read(*fixes[:-1])
    rig.read(fixes[-1])

    assert rig.live()["a"][::2] == [fix["point"][0] for fix in fixes[2:]]


def test_no_subjects_vertices_escape_a_forget():
    rig = tracking()
    rig.read(insert("kept", (1, 1), subject="u"), insert("kept", (2, 2), subject="v"))
    rig.read(insert("gone", (3, 3), subject="u"), insert("gone", (4, 4)), forget(subject="u"))

    assert rig.live() == {"kept": [2, 2]}


def test_a_glitch_or_a_late_fix_does_not_end_the_trip():
    rig = tracking(bounds="1,1,9,9", window="1h")
    now = 10**9
    rig.read(insert("a", (1, 1), ts=now), insert("a", (2, 2), ts=now))
    rig.read(insert("a", (0, 0), ts=now), insert("a", (5, 5), ts=now - 9999))
    rig.read(insert("a", (3, 3), ts=now))

    assert rig.live() == {"a": [1, 1, 2, 2, 3, 3]}


@pytest.mark.parametrize("removal", [delete("a"), delete(subject="u")])
@pytest.mark.parametrize("read_before", range(5))
def test_a_delete_removes_the_vertices_sent_before_it_whenever_it_is_read(removal, read_before):
    rig = Rig(2, metric="geo-hausdorff", append=True, shards=2, assignments=True)
    vertices = [insert("a", (n, 0), subject="u", at=n * 10_000) for n in range(1, 5)]
    for vertex in vertices[:read_before]:
        rig.read(vertex)
    rig.restart()
    rig.read(removal | {"at": 25_000}, partition=1)
    for vertex in vertices[read_before:]:
        rig.read(vertex)
    whole = Rig(metric="geo-hausdorff", shards=2)
    whole.read(insert("a", [[3, 0], [4, 0]]))

    assert rig.live() == whole.live()
    assert rig.snapshot()["kcenter"] == whole.snapshot()["kcenter"]
