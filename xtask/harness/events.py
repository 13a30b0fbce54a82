"""Events to report to a node's journal."""

import uuid
from datetime import UTC, datetime
from typing import Any

EVENTS = "/v1/observations/events"

# The most events that one request may report.
BATCH = 100


def reported(run: str, event_type: str = "tool.completed", **data: Any) -> dict[str, Any]:
    """A new `temporality.event/1` event in the default project."""
    return {
        "schema": "temporality.event/1",
        "event_id": str(uuid.uuid4()),
        "occurred_at": datetime.now(UTC).isoformat(),
        "source": {"id": "harness", "integration": "python"},
        "context": {"project": "default", "run": run},
        "type": event_type,
        "data": data,
    }
