//! Models on the bus, through the crate's public API.

mod assemble;
mod backends;
mod client;
mod derive;
mod door;
mod passthrough;
mod rig;
