//! Pillion's message bus: calls, streams, events, middleware and bridges.
