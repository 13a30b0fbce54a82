"""What the interop suites and the benchmarks share: peers, processes and Pillion nodes."""
