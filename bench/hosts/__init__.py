"""Each host's norms, and its whole model, before and after fusenorm."""
