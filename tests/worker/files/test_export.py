"""What `shoal export` and `--labels` write is read back exactly."""

import random

import numpy as np
import pytest

from algorithms.core.arrays import Ragged
from algorithms.core.metric import Metric
from tests.worker.files.support import read
from worker.files.export import ExportBatch, write_export, write_labels

PIECES = [
    *"-+@=＝'' \t\r\n\xa0\",;|#\\é",
    *("p1", "1", "007", "1.0", "2,0", "-5", "1.23E+17", "sum", "Total:", "id", "lat", "NA", "[1]"),
]
CHOSEN = [["1.0", "2.0"], ["1", "1.0"], ["-5.0", "-5"], ["p1", "sum"], ["1.23E+17"], ["id"], [" "]]
CASES = [*CHOSEN, ["like JSON\n{"], *range(60)]


def texts_of(case):
    if isinstance(case, list):
        return case
    rng = random.Random(case)
    return [
        "".join(rng.choices(PIECES, k=rng.randint(1, 4))) for _ in range(rng.choice([1, 3, 40]))
    ]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("metric", [Metric("geo"), Metric("euclidean", 3)], ids=lambda of: of.name)
def test_an_export_is_read_back_as_points_and_as_removals(tmp_path, suffix, metric):
    path = str(tmp_path / f"out.{suffix}")
    point = [1.5, 2.5, 3.5][: metric.dimensions]
    for texts in map(texts_of, CASES):
        pairs = list(zip(texts, reversed(texts), strict=True))
        rest = metric.checked([point]), np.array([10**15]), {"kmeans": np.array([0])}
        batches = (ExportBatch(group, Ragged.of_texts([id_]), *rest) for id_, group in pairs)
        write_export(path, batches, metric, {"kmeans": int})

        events = read(path, metric=metric.name, group_field="group")[1].values()
        assert [(each.id, each.group, each.point) for each in events] == [
            (*pair, point) for pair in pairs
        ]
        events = read(path, holds="deletes")[1].values()
        assert [each[:2] for each in events] == [("delete", id_) for id_ in texts]
        events = read(path, holds="forgets", subject_field="id")[1].values()
        assert [each.subject for each in events] == texts


def test_labels_are_read_back_as_removals(tmp_path):
    for ids in map(texts_of, CASES):
        write_labels(tmp_path / "labels.csv", ids, {"kcenter": ids, "kmeans": [0] * len(ids)})
        assert [
            each.id for each in read(tmp_path / "labels.csv", holds="deletes")[1].values()
        ] == ids
