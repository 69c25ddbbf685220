"""Side-by-side timings against the best alternatives."""
