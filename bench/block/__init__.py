"""The benchmarks of the product and of attention, which `./dev bench --hosts` runs."""
