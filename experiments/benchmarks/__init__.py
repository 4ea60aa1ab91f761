"""The suites of `experiments.benchmark`. Each takes a `Bench`, and returns a table."""
