"""Benchmarks. Each writes a file in `results/`; `python -m benchmarks.render` turns those into the docs pages."""
