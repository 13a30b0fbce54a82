//! Tests of the shared edge, over real loopback sockets.

mod client;
