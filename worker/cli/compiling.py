"""What a command does when a kernel is not in the cache yet.

It tells the user why the start is slow, and may share the compiling among child processes, which
run this module.
"""

import gc
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

from worker.cli.terminal import progress_bar

if TYPE_CHECKING:
    from worker.pipeline.config import DynamicConfig, StaticConfig

_HALF_DONE_KERNELS = 12  # A part's bar is half full after so many, since its total is not known.


def announce_compiling(say: Callable[[str], None]) -> None:
    """Say once that kernels are compiled, when the first one is missing."""
    from algorithms.core.compiled import KernelCache

    KernelCache.on_miss = lambda: _announce(say)


def compile_on_all_cores(
    static: "StaticConfig", dynamic: "DynamicConfig", say: Callable[[str], None]
) -> None:
    """At the first kernel that is missing, have a child process on each core fill the cache."""
    from algorithms.core.compiled import KernelCache

    def compile_parts() -> None:
        _announce(say)
        # A part is one model, or the point store without any.
        models = [{name: parameters} for name, parameters in dynamic.models.items()] + [{}]
        parts = [replace(dynamic, models=each, group_models={}) for each in models]
        if (children := min(os.cpu_count() or 1, len(parts))) == 1 or not KernelCache.is_writable():
            return
        done = [0.0] * children
        with progress_bar("compiling") as show, ThreadPoolExecutor(children) as pool:

            def compile_share(child: int) -> None:
                share = parts[child::children]
                for count, _ in enumerate(_run_child(pickle.dumps((static, share))), start=1):
                    done[child] = count / (count + _HALF_DONE_KERNELS * len(share))
                    show(sum(done) / children)
                done[child] = 1

            list(pool.map(compile_share, range(children)))

    KernelCache.on_miss = cache(compile_parts)


@cache
def _announce(say: Callable[[str], None]) -> None:
    say("compiling kernels for this machine; later runs find them cached")


def _run_child(config: bytes) -> Iterator[bytes]:
    """Yield a line for each kernel that it compiles. What it fails to, the parent will."""
    pipe = subprocess.PIPE
    command = [sys.executable, "-P", "-m", __name__]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment
    ) as child:
        assert child.stdin
        assert child.stdout
        child.stdin.write(config)
        child.stdin.close()
        yield from child.stdout


def _compile_as_child() -> None:
    from algorithms.core.compiled import KernelCache
    from worker.pipeline.local import warm_up, warm_up_models

    gc.disable()  # The compiler makes millions of objects, and this process ends soon.
    # If the parent has ended, this print ends the child.
    KernelCache.on_miss = lambda: print(flush=True)
    static, parts = pickle.load(sys.stdin.buffer)
    for dynamic in parts:
        (warm_up_models if dynamic.models else warm_up)(static, dynamic)
    os._exit(0)  # Freeing those objects would take a second.


if __name__ == "__main__":
    _compile_as_child()
