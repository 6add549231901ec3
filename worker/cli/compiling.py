"""Word of why a first run is slow."""

from collections.abc import Callable
from typing import Any


def announce_compiling(say: Callable[[str], None]) -> None:
    """Say so once if a kernel turns out not to be cached."""
    from numba.core import event

    class Herald(event.Listener):
        has_spoken = False

        def on_start(self, _: Any) -> None:
            if not self.has_spoken:
                self.has_spoken = True
                say("compiling kernels for this machine; later runs find them cached")

        def on_end(self, _: Any) -> None:
            pass

    event.register("numba:compile", Herald())
