"""Makes the benchmark programs take turns, and reports on their timings."""
