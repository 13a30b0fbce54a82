"""The benchmarks: `__main__` runs every row that a module in `rows/` lists in `ROWS`."""
