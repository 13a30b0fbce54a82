//! Tests of the library, on words and uploaded vectors. None needs the embedding model.

mod fold;
mod hints;
mod inject;
mod jobs;
mod learner;
mod model;
mod queue;
mod rig;
mod routes;
mod rules;
mod sharing;
