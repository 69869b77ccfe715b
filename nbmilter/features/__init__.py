"""Documents to numbers. No I/O."""
