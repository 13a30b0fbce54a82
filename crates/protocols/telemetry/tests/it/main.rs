//! Tests of both directions, over real loopback sockets.

mod door;
mod export;
mod messages;
mod once;
mod rig;
