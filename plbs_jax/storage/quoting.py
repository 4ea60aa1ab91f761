"""Shows text from files safely."""


def printable(text: str) -> str:
    """Escapes control, bidirectional and invisible characters, which a terminal would obey."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def excerpt(text: str, width: int = 40) -> str:
    """Quotes the start of `text` for a message."""
    return f"'{printable(text[:width])}{'...' if len(text) > width else ''}'"


def shorten(name: str, width: int) -> str:
    """Returns a printable name of at most `width` characters."""
    name = printable(name)
    return name if len(name) <= width else name[: width - 1] + "…"
