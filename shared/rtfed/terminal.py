"""Keeps text from a file or another party from steering the terminal."""

import sys
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO


def printable(text: str) -> str:
    """On one line, and without the characters that move the cursor, set colours or turn the writing's direction."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() or unicodedata.category(letter) == "Zs" else "?" for letter in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


@contextmanager
def plain_output() -> Iterator[None]:
    """Makes `printable_lines` of all that is printed, logged or warned of, by rtfed, a task or a library.

    It cannot tell whose a line break is. What prints several lines itself makes each of them `printable`.
    """
    with redirect_stdout(_Plain(sys.stdout)), redirect_stderr(_Plain(sys.stderr)):
        yield


class _Plain:
    def __init__(self, stream: TextIO) -> None:
        self.rich_proxied_file = stream
        """Under this name rich finds the stream itself, for the colours of the help and of progress bars."""

    def write(self, text: str) -> int:
        return self.rich_proxied_file.write(printable_lines(text))

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def flush(self) -> None:
        self.rich_proxied_file.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.rich_proxied_file, name)
