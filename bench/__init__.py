"""`./dev bench`: the norms, models and hosts suites, over one driver."""
