"""Pillion rides behind any AI agent: it connects it, records it and learns from the record.

A `Bus` alone carries calls, streams and events. A `Node` adds bridges, the record and the HTTP
doors. A `Client` reports events to a node in another process, and asks it for hints.
"""

from importlib import import_module as _import
from typing import TYPE_CHECKING

from pillion._native import VERSION

__version__ = VERSION

if TYPE_CHECKING:
    from pillion._api import *  # noqa: F403
else:
    # The command needs none of these names, and importing asyncio would be most of its start-up.
    def __getattr__(name: str) -> object:
        if name == "__all__" or not name.startswith("_"):
            api = _import("pillion._api")
            globals().update({key: getattr(api, key) for key in [*api.__all__, "__all__"]})
        if name not in globals():
            raise AttributeError(f"module 'pillion' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*__getattr__("__all__"), *globals()})
