"""Pillion rides behind any AI agent: it connects it, records it and learns from the record.

A `Bus` alone carries calls, streams and events. A `Node` adds bridges, the record and the HTTP
doors. A `Client` reports events to a node in another process, and asks it for hints.
"""

from pillion._agent import Observer
from pillion._bridge import Bridge, BridgeContext, BridgeSpec
from pillion._bus import Bus, Events
from pillion._error import Error
from pillion._handlers import Call, Registration, current_call
from pillion._native import VERSION, Message
from pillion._node import Node, serve_target
from pillion._record import Client, Hint, Hints

__version__ = VERSION

__all__ = [
    "Bridge",
    "BridgeContext",
    "BridgeSpec",
    "Bus",
    "Call",
    "Client",
    "Error",
    "Events",
    "Hint",
    "Hints",
    "Message",
    "Node",
    "Observer",
    "Registration",
    "current_call",
    "serve_target",
]
