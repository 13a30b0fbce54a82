//! Tests of the library, on words and uploaded vectors. None needs the embedding model.

mod fold;
mod hints;
mod inject;
mod rig;
mod routes;
mod sharing;
