"""A message names the command or the option that would help. In a console, a page or a field does that."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from rtfed.console.forms import FieldErrors
from rtfed.errors import RtfedError


@dataclass(frozen=True)
class Rewording:
    instead: Mapping[str, str]
    """By regular expression, in the order of use. A test requires each to match something that the code says."""

    def __call__(self, message: object) -> str:
        text = str(message)
        for pattern, words in self.instead.items():
            text = re.sub(pattern, words, text)
        return text

    @contextmanager
    def errors(self) -> Iterator[None]:
        """An error in the block keeps its kind, and gets these words."""
        try:
            yield
        except FieldErrors as errors:
            raise FieldErrors({name: self(fault) for name, fault in errors.by_field.items()}) from None
        except RtfedError as error:
            error.args = (self(error),)
            raise
