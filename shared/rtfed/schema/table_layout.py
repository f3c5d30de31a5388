"""How a site's table is laid out, as `rtfed client add` settles it. Nothing in it comes from a patient's row."""

from pydantic import Field

from rtfed.schema.documents import Document

ADD_AGAIN = "Put it back as it was, or settle the table anew with: rtfed client add COHORT PATH"


class SheetLayout(Document):
    name: str | None
    """None in a text file."""
    header_row: int
    """Where the header was. It is found again by its ID column, so titles may come and go."""
    columns: int
    """How many of them had a name."""
    id: str
    """The header of the column of patient IDs."""
    units: dict[str, str] = Field(default_factory=dict)
    """By header, from a row of units."""


class TableLayout(Document):
    file: str
    """Relative to the cohort's folder."""
    separator: str | None
    sheets: tuple[SheetLayout, ...] = Field(min_length=1)
    settings: dict[str, str | int | bool | tuple[str, ...]]
    """The site's own word on the layout at the time. When that changes, the table is settled anew."""
