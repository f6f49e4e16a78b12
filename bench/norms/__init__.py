"""The norms alone, beside memcpy, plain loops and other libraries."""
