"""The drivers. Each imports JAX only in its `main`, so that `--help` and mistakes are quick."""
