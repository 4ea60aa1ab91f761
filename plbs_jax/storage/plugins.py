"""A user's own code, named as `module:name`."""

import pkgutil
from typing import Any

from plbs_jax import InputError


def load(reference: str) -> Any:
    """Imports what a reference names."""
    try:
        return pkgutil.resolve_name(reference)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot load {reference}: {error}") from None
