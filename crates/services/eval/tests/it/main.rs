//! Tests of evaluation.

mod target;
