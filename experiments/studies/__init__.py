"""The parts of the `study` driver."""
