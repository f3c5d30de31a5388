"""How messages and settings name a patient's files."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path


def _parts(path: str) -> list[str]:
    return [part for part in path.strip().casefold().replace("\\", "/").split("/") if part]


def is_called(path: str, name: str) -> bool:
    """By its own name, with as many of its folders as one likes."""
    wanted = _parts(name)
    return bool(wanted) and _parts(path)[-len(wanted) :] == wanted


def lies_in(path: str, pattern: str) -> bool:
    """Whether it, or a folder that holds it, is called so. * stands for any letters."""
    parts, wanted = _parts(path), _parts(pattern.replace("[", "[[]"))
    starts = range(len(parts) - len(wanted) + 1) if wanted else ()
    return any(all(map(fnmatchcase, parts[start:], wanted)) for start in starts)


def short_name(path: str, among: Sequence[str]) -> str:
    """With as few of its folders as tell it from the others."""
    parts = Path(path).parts
    names = ("/".join(parts[-count:]) for count in range(1, len(parts)))
    return next((name for name in names if not any(is_called(other, name) for other in among if other != path)), path)
