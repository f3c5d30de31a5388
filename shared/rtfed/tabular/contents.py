"""What a page holds, by the names of its tables and figures."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from rtfed.files import safe_name
from rtfed.report.page import Block, Heading, Plot, Table


class Contents:
    def __init__(self, page: Sequence[Block]) -> None:
        self.tables: dict[str, Table] = {}
        self._places: list[tuple[str, str, str]] = []
        """Each name, with its section and its file."""
        section = ""
        for block in page:
            if isinstance(block, Heading):
                section = block.text
            elif isinstance(block, Table) and block.rows:
                self.tables[block.name] = block
                self._places.append((block.name, section, f"tables/{safe_name(block.name)}.csv"))
            elif isinstance(block, Plot) and block.name:
                self._places.append((block.name, section, f"figures/{safe_name(block.name)}.svg"))

    def has(self, pattern: str) -> bool:
        """In a pattern, * stands for any text."""
        return bool(self.where([pattern]))

    def where(self, patterns: Sequence[str]) -> list[str]:
        """Each section that has a match, with the files of its matches."""
        files: dict[str, list[str]] = {}
        for name, section, file in self._places:
            if any(fnmatchcase(name, pattern) for pattern in patterns):
                files.setdefault(section, []).append(file)
        return [f"{section} ({', '.join(own)})" for section, own in files.items()]
