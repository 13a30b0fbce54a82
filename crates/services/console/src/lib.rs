//! The web console that a node serves at `/`.
