"""Times whole models on fusenorm and on other engines, side by side."""
