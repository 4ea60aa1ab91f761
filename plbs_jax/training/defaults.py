"""The defaults of the training settings that depend on the network."""

from typing import Any

from plbs_jax.policies.registry import DEFAULT_HIDDEN_SIZE
from plbs_jax.training.settings import DEFAULT_ITERATIONS, Settings

# These apply to a user's network, and wherever `_NETWORK_DEFAULTS` has no entry.
_BASE_DEFAULTS = {
    "hidden_size": DEFAULT_HIDDEN_SIZE,
    "loss": "llb",
    "scale_free": True,
    "beam_width": 50,
    "learning_rate": 1e-3,
    "exploration_iterations": 150,
}
# A network that starts as the hand-made guide needs no exploration.
_CORRECTION_DEFAULTS = {
    "learning_rate": 5e-3,
    "max_gradient_norm": 1.0,
    "exploration_iterations": 0,
}
_NETWORK_DEFAULTS: dict[str, dict[str, Any]] = {
    "graph": {"exploration_iterations": 0},
    # It regresses values at every depth, which noise and the curriculum would bias.
    "value": {"exploration_iterations": 0},
    "paper": {"learning_rate": 7e-3},
    "guided": _CORRECTION_DEFAULTS,
    "prices": _CORRECTION_DEFAULTS,
    "dueling": _CORRECTION_DEFAULTS
    | {"learning_rate": 3e-3, "hidden_size": 16, "loss": "lln", "beam_width": 32},
}


def get_network_defaults(network: str) -> dict[str, Any]:
    """Returns the default settings of a built-in network, or of a user's `module:Class`."""
    return _BASE_DEFAULTS | _NETWORK_DEFAULTS.get(network, {})


def get_run_defaults(settings: Settings, has_solutions: bool) -> dict[str, Any]:
    """Returns the defaults of a new run, whose `network` and `labels` are already set."""
    defaults = get_network_defaults(settings.to_dict()["network"])
    if settings.iterations is None and settings.time_limit is None:
        defaults["decay_iterations"] = DEFAULT_ITERATIONS
    if settings.init_policy or (settings.network == "paper" and settings.labels == "nested"):
        defaults["learning_rate"] = _BASE_DEFAULTS["learning_rate"]
    if settings.init_policy or has_solutions:
        defaults["exploration_iterations"] = 0
    elif settings.decay_iterations:  # Exploration must end while the learning rate is still high.
        half_decay = settings.decay_iterations // 2
        defaults["exploration_iterations"] = min(defaults["exploration_iterations"], half_decay)
    return defaults
