"""Strings as padded arrays, and the shape buckets that limit recompilation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from plbs_jax.backend import arrays, buckets

SHORT_LENGTH = 64  # Instances of up to 8 strings of at most this length share two small buckets.


class Shape(NamedTuple):
    """The size of an instance, or of the bucket that it is padded to: `m`, `n` and `σ`."""

    num_strings: int
    length: int
    num_letters: int


@struct.dataclass
class Strings:
    """One instance, padded to `M` strings of `N` letters over an alphabet of `A`.

    Strings are stored reversed, so that a position is the length of the remaining suffix.

    Attributes:
      letters: `[N, M]`; row `r` holds the letter that has `r` letters after it, -1 in padding.
      lengths: `[M]`, 0 in padding.
      num_strings: The number of non-padding strings, which come first.
      num_letters: The number of non-padding letters, which come first.
      padded_letters: `A`.
    """

    letters: jax.Array
    lengths: jax.Array
    num_strings: jax.Array
    num_letters: jax.Array
    padded_letters: int = struct.field(pytree_node=False)

    @property
    def shape(self) -> Shape:
        """`M`, `N` and `A`."""
        return Shape(self.letters.shape[-1], self.letters.shape[-2], self.padded_letters)

    @property
    def string_mask(self) -> jax.Array:
        """`[M]` false for padding strings."""
        return jnp.arange(self.lengths.shape[-1]) < self.num_strings

    def average(self, values: jax.Array) -> jax.Array:
        """Returns the mean of `[M]` finite values over the non-padding strings."""
        return jnp.where(self.string_mask, values, 0).sum() / self.num_strings

    def index_by_letter(self, start: jax.Array) -> Any:
        """Returns `start.at[...]` for `[M * A]` values, indexed by each position's letter.

        Padding positions get an out-of-bounds index, so updates drop them.
        """
        entry = jnp.arange(self.lengths.size) * self.padded_letters + self.letters
        return start.at[jnp.where(self.letters < 0, start.size, entry).astype(jnp.uint32)]

    def count_letters(self) -> jax.Array:
        """Returns `[M, A]` the number of occurrences of each letter in each string."""
        counts = self.index_by_letter(jnp.zeros(self.lengths.size * self.padded_letters)).add(1)
        return counts.reshape(-1, self.padded_letters)

    def gather_by_letter(self, values: jax.Array) -> jax.Array:
        """Returns `[N, M]` the value of the letter at each position, 0 in padding."""
        return arrays.take(jnp.pad(values, (1, 0)), self.letters + 1)


def get_bucket(size: Shape, fine: bool = False) -> Shape:
    """Returns the padded shape for a size.

    Buckets are coarse, as the loops of LCS skip most padding. `fine` suits a search that does not.
    """
    if size.num_strings <= 8 and size.length <= SHORT_LENGTH and size.num_letters <= 32:
        return Shape(8, SHORT_LENGTH, 4 if size.num_letters <= 4 else 32)
    if fine:
        return Shape(
            buckets.round_up(size.num_strings, minimum=8, divisions=2, min_step=8),
            buckets.round_up(size.length, minimum=SHORT_LENGTH, divisions=2, min_step=1024),
            buckets.round_up(size.num_letters, minimum=4, divisions=2, min_step=8),
        )
    # The string count is padded to 16, 48, 80, 112, 176 and so on. With a power-of-two stride, the
    # rows of one string would map to the same few CPU cache sets.
    num_strings = buckets.round_up(size.num_strings + 16, divisions=2, min_step=32) - 16
    num_letters = buckets.round_up(size.num_letters, minimum=2, divisions=2, min_step=8)
    if size.num_strings <= 8 and size.length * num_letters > 2**20:
        # Save memory on very large tables.
        num_strings = buckets.round_up(size.num_strings)
    # Initializing wide tables is costly even for padding rows.
    if num_strings * num_letters > 1024:
        length = buckets.round_up(size.length, minimum=128, divisions=2, min_step=256)
    else:
        length = buckets.round_up(size.length, minimum=1024, divisions=2, min_step=1024)
    return Shape(num_strings, length, num_letters)


def pad(strings: Sequence[np.ndarray], shape: Shape | None = None) -> Strings:
    """Pads integer-encoded strings to `shape`, which defaults to their bucket."""
    num_letters = 1 + int(np.concatenate(strings).max(initial=0))
    size = Shape(len(strings), max(map(len, strings)), num_letters)
    letters = np.full((size.num_strings, size.length), -1, np.int32)
    for row, string in zip(letters, strings, strict=True):
        row[: len(string)] = string[::-1]
    lengths = np.array([len(string) for string in strings])
    return pad_columns(letters.T, lengths, num_letters, shape or get_bucket(size))


def pad_columns(
    letters: np.ndarray, lengths: np.ndarray, num_letters: int, shape: Shape
) -> Strings:
    """Pads `[n, m]` letters, which are already reversed, to `shape`."""
    padded = np.full((shape.length, shape.num_strings), -1, np.int32)
    padded[: len(letters), : len(lengths)] = letters
    padded_lengths = np.zeros(shape.num_strings, np.int32)
    padded_lengths[: len(lengths)] = lengths
    fields: list = [padded, padded_lengths, np.int32(len(lengths)), np.int32(num_letters)]
    return Strings(*fields, padded_letters=shape.num_letters)  # type: ignore[misc]
