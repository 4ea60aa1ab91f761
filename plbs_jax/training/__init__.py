"""A whole training run around `selfplay.step`: its settings, validation, files and resumption."""

from plbs_jax.training.settings import Settings
lazy from plbs_jax.training.loop import Training, train  # `--help` needs neither these nor JAX.

__all__ = ["Settings", "Training", "train"]
