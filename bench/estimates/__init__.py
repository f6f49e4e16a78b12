"""Cycles on CPUs that are not at hand, by llvm-mca, from the instructions that calls really run."""
