"""Times whole models on fusenorm, transformers and llama.cpp, side by side."""
