import json
import platform

import numpy as np
import pytest

from tests.deploy.image import Container
from tests.deploy.programs import DEPLOY
from tests.requirements import output_of, require

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 has levels")


@pytest.fixture
def container(image, scratch):
    return Container(image, scratch)


def clustering(container, metric, shape, *flags):
    """Arguments that cluster 2,000 points and delete half of them."""
    points = np.random.default_rng(1).normal(0, 10, (2000, *shape)).round(3).tolist()
    events = [{"id": id_, "point": point} for id_, point in enumerate(points)]
    events += [{"op": "delete", "id": id_} for id_ in range(1000)]
    file = container.temporary / "events.jsonl"
    file.write_text("\n".join(map(json.dumps, events)))
    return ["cluster", file, "--json", "--metric", metric, *flags]


def test_the_user_cannot_write_to_the_image(container, image):
    assert container.run("id", "-u").stdout.strip() != "0"
    found = container.run("find", image, "-writable", "-not", "-type", "l")
    assert (found.returncode, found.stdout) == (0, "")


# Mostly other dimensions and settings than the build's.
@pytest.mark.parametrize(
    ("metric", "shape", "flags"),
    [
        ("geo", [2], ["--radius", "100km", "--shards", "3"]),
        ("euclidean", [1], ["--radius", "1"]),
        ("euclidean", [10], ["--radius", "20", "--k", "50"]),
        ("cosine", [8], ["--radius", "0.5"]),
        ("cosine", [384], ["--radius", "0.5", "--shards", "2"]),
        ("hausdorff", [5, 3], []),
        ("geo-hausdorff", [4, 2], ["--shards", "2"]),
    ],
)
def test_no_metric_needs_compiling(container, metric, shape, flags):
    done = container.run("shoal", *clustering(container, metric, shape, *flags))
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["points"] == 1000
    assert container.compiled_here() == []


@on_x86
def test_another_cpu_runs_the_same_kernels(container, image):
    require("qemu-x86_64")
    arguments = clustering(container, "geo", [2], "--radius", "100km")
    native = container.run("shoal", *arguments)
    # The launcher's own steps, since the emulator does not follow it into another program.
    emulated = container.run(
        *("sh", "-c", '. "$0"; exec qemu-x86_64 -cpu Haswell "$@"', image / "cpu.sh"),
        *(image / "venv/bin/python", "-m", "worker", *arguments),
        NUMBA_CACHE_DIR=container.temporary / "shoal-kernels",
    )
    assert emulated.returncode == 0, emulated.stderr
    assert json.loads(emulated.stdout)["kcenter"] == json.loads(native.stdout)["kcenter"]
    assert container.compiled_here() == []


@on_x86
def test_a_cpu_without_avx2_is_not_given_kernels_that_need_it():
    require("ld.so")
    chosen = '. "$0"; echo "$NUMBA_CPU_NAME"'
    hidden = {"GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX2"}
    assert output_of("/bin/sh", "-c", chosen, DEPLOY / "image/cpu.sh", env=hidden) == "generic\n"


@on_x86
def test_a_kernel_that_the_image_lacks_is_compiled_at_run_time(container):
    kernel = "from algorithms.metric import *; Metric('geo').vectors(np.ones((1, 2)))"
    container.run("shoal", "--version")
    cache = container.temporary / "shoal-kernels"
    done = container.run("python", "-c", kernel, NUMBA_CACHE_DIR=cache, NUMBA_CPU_NAME="generic")
    assert done.returncode == 0, done.stderr
    assert container.compiled_here()
