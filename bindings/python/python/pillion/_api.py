"""The public names."""

from pillion._agent import Observer
from pillion._bridge import Bridge, BridgeContext, BridgeSpec
from pillion._bus import Bus, Events
from pillion._error import Error
from pillion._handlers import Call, Registration, current_call
from pillion._native import Message
from pillion._node import Node, serve_target
from pillion._record import Client, Hint, Hints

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
