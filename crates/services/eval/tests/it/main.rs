//! Tests of evaluation.

mod checks;
mod suites;
mod target;
