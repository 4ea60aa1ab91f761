"""Rounding sizes up to a few padded ones, since each shape is compiled separately."""


def round_up(size: int, *, minimum: int = 1, divisions: int = 1, min_step: int = 1) -> int:
    """Returns the smallest bucket that holds `size` and `minimum`.

    The buckets are the powers of two, with `divisions` equal steps from each to the next, but no
    step below `min_step`. Both must be powers of two.

    >>> sorted({round_up(size, minimum=4, divisions=2, min_step=8) for size in range(100)})
    [4, 8, 16, 24, 32, 48, 64, 96, 128]
    """
    size = max(size, minimum)
    lower_power = 1 << max((size - 1).bit_length() - 1, 0)
    step = max(lower_power // divisions, min(min_step, lower_power))
    return round_up_to_multiple(size, step)


def round_up_to_multiple(size: int, step: int) -> int:
    return size + -size % step
