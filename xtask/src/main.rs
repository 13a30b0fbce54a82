//! Interop suite and benchmarks.

fn main() {}
