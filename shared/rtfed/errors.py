"""The errors that a user sees as one message, without a traceback."""

from rtfed.terminal import printable


class RtfedError(Exception):
    """Something failed. The message says where, what, and what to do."""

    exit_status = 1

    def __str__(self) -> str:
        """One line of plain text, whatever file or party it quotes and wherever it is shown."""
        return printable(super().__str__())


class InputError(RtfedError):
    """A file, an option or a setting is wrong."""

    exit_status = 2


class Refusal(RtfedError):
    """A site declines a request. The message is sent to the coordinator, so it never depends on patients."""


def as_mistake(error: OSError) -> RtfedError:
    """What the system has said of a file, as one of rtfed's own errors."""
    place = f"{error.filename}: " if error.filename else ""
    wrong_path = FileNotFoundError | FileExistsError | NotADirectoryError | IsADirectoryError
    return (InputError if isinstance(error, wrong_path) else RtfedError)(f"{place}{error.strerror or error}.")
