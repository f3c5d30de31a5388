"""Opens DICOM files that may be damaged or huge, in bounded time and memory."""

import io
import os
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import IO, cast

import numpy as np
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.dataset import Dataset
from pydicom.filereader import read_partial, read_sequence_item
from pydicom.tag import Tag
from pydicom.uid import ExplicitVRBigEndian, ExplicitVRLittleEndian, ImplicitVRLittleEndian

from rtfed.arrays import FloatArray
from rtfed.readers.dicom import archives, compressed
from rtfed.readers.dicom.archives import Member
from rtfed.schema.patient import Unusable

MAX_FILE_BYTES = 1 << 30
MAX_VOXELS = 1 << 28
MAX_ITEMS = 1_000_000
BEFORE_PIXELS = 0x7FDF_FFFF
_UNDEFINED_LENGTH = 0xFFFF_FFFF
_ITEM_TAG = b"\xfe\xff\x00\xe0"
_ZEROED_BLOCK = bytes(512)
_ESCAPE = b"\x1b"
_standard_vr = cache(dictionary_VR)
_tag = cache(Tag)  # Looking up a keyword costs more than reading a small contour.


class Damaged(Exception):
    """What is wrong with a file, for `reading` to put into a sentence."""


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """Names the file in whatever goes wrong. pydicom parses values on first use, so all use belongs inside."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Harmless breaches of the standard, which most exports have.
            yield
    except Unusable:
        raise
    except MemoryError as error:
        raise Unusable(f"{path} does not fit into this computer's memory.") from error
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise Unusable(f"{path} cannot be read ({error.strerror}).") from error
        known = (cause for cause in (error, error.__context__) if isinstance(cause, Damaged))  # pydicom wraps some.
        reason = next(known, "it cannot be unpacked" if isinstance(error, archives.BROKEN) else "it is not valid DICOM")
        raise Unusable(f"{path} is damaged: {reason}. Export it again.") from error


class _Guarded(io.BufferedReader):
    """A file that believes no length stated in it, and notices when it ends early or runs into zeros."""

    def __init__(self, path: Path | str, *, whole: bool) -> None:
        if isinstance(path, Member):
            super().__init__(cast(io.RawIOBase, archives.unpacked(path) if whole else archives.InSteps(path)))
            self.size = path.size
        else:
            super().__init__(io.FileIO(path))
            self.size = os.fstat(self.fileno()).st_size
        self._path = path
        self.cut_short = False
        self._empty_tags = self._items = 0

    @property
    def name(self) -> str:
        return str(self._path)

    def read(self, size: int | None = -1, /) -> bytes:
        if size is None or size < 0:  # pydicom reads to the end only to inflate a deflated file.
            self._check_inflated_size()
            return super().read()
        if size > 4096 and size > min(self.size - self.tell(), MAX_FILE_BYTES):
            raise Damaged("it is cut short")
        data = super().read(size)
        if size == 8:  # A tag and its length, or nothing at the end of the file.
            self._empty_tags = 0 if any(data) else self._empty_tags + 1
            if self._empty_tags > 16:
                raise Damaged("a part of it is overwritten with zeros")
            if data.startswith(_ITEM_TAG):
                self._items += 1
                _check_items(self._items)
        if len(data) < size and (size != 8 or any(data)):
            self.cut_short = True
        return data

    def _check_inflated_size(self) -> None:
        start, total, inflater = self.tell(), 0, zlib.decompressobj(-zlib.MAX_WBITS)
        while not inflater.eof and (block := super().read(1 << 14)):
            total += len(inflater.decompress(block))
            _check_size(self.name, max(total, self.size))
        self.seek(start)


def _check_size(path: Path | str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise Unusable(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MB.")


def _check_items(count: int) -> None:
    if count > MAX_ITEMS:
        raise Damaged(f"its sequences have more than the limit of {MAX_ITEMS:,} items")


def opened(path: Path | str) -> IO[bytes]:
    """A file's bytes, be it on disk or in a zip. Read it in chunks."""
    return archives.stream(path) if isinstance(path, Member) else Path(path).open("rb")


def first_bytes(path: Path | str) -> bytes:
    with opened(path) as file:
        return file.read(132)


def same_bytes(path: str, other: str) -> bool:
    with opened(path) as one, opened(other) as two:
        while chunk := one.read(archives.CHUNK_BYTES):
            if chunk != two.read(len(chunk)):
                return False
        return not two.read(1)


def is_dicom(path: Path | str) -> bool:
    return starts_like_dicom(first_bytes(path))


def starts_like_dicom(start: bytes) -> bool:
    """By the standard's prefix or, for files without one, by a first tag in group 2 or 8."""
    first_tag = start[:2] in (b"\2\0", b"\10\0", b"\0\10") and 0 in start[2:4]
    return start[128:] == b"DICM" or (first_tag and len(start) >= 8)


def read(path: Path | str, last_tag: int | None = None) -> Dataset:
    """The file as far as `last_tag`, or all of it. Call it inside `reading`."""
    with _Guarded(path, whole=last_tag is None) as file:
        if last_tag is None:
            _check_size(path, file.size)
        dataset = read_partial(file, None if last_tag is None else lambda tag, *_: int(tag) > last_tag, force=True)
        if file.cut_short:
            raise Damaged("it is cut short")
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit, little = dataset.original_encoding
        explicit = ExplicitVRLittleEndian if little else ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian if implicit else explicit
    return dataset


def items(dataset: Dataset, keyword: str, *, opaque_parts: bool = False) -> list[Dataset]:
    """The items of a sequence; none if it is absent. `opaque_parts` allows vendors' binary data, zeros and all."""
    stored = unparsed(dataset, keyword)
    if not opaque_parts and _ZEROED_BLOCK in stored:
        raise Damaged("a part of it is overwritten with zeros")
    if len(stored) > 8 * MAX_ITEMS:
        _check_items(stored.count(_ITEM_TAG))
    found = list(dataset[_tag(keyword)].value or ()) if _tag(keyword) in dataset else []
    if any(_is_torn(part) for item in found for part in item.values()):
        raise Damaged(f"the lengths in its {keyword} do not add up")
    return found


def first_item(dataset: Dataset, keyword: str) -> Dataset:
    """Of a long sequence, without the cost of parsing the others. Empty if there is none."""
    stored = dataset.get_item(_tag(keyword))
    if isinstance(stored, RawDataElement) and stored.value and stored.VR != "UN":
        source = io.BytesIO(stored.value)
        return read_sequence_item(source, stored.is_implicit_VR, stored.is_little_endian, "iso8859") or Dataset()
    return next(iter(dataset.get(keyword) or ()), Dataset())


def unparsed(dataset: Dataset, keyword: str) -> bytes:
    """A value's bytes as stored; none if it is absent, or pydicom has parsed it already."""
    element = dataset.get_item(_tag(keyword))
    return (element.value or b"") if isinstance(element, RawDataElement) else b""


def _is_torn(element: DataElement | RawDataElement) -> bool:
    """A wrong length makes an element swallow those after it, or makes an item look like an element."""
    if isinstance(element, RawDataElement) and element.length not in (_UNDEFINED_LENGTH, len(element.value or b"")):
        return True
    return element.tag >> 16 == 0xFFFE


def text(dataset: Dataset, keyword: str) -> str:
    """A text value, or "" if it is absent. A backslash in a name splits it for pydicom, and is put back."""
    element = dataset.get_item(_tag(keyword))
    if element is None:
        return ""
    if isinstance(element, RawDataElement) and (stored := element.value or b"").isascii() and _ESCAPE not in stored:
        return stored.decode().strip(" \0")  # The same in every character set, and many times as fast.
    parsed = dataset[_tag(keyword)]
    parts = [] if parsed.value is None else parsed.value if parsed.VM > 1 else [parsed.value]
    return "\\".join(map(str, parts)).strip(" \0")


def raw_text(dataset: Dataset, keyword: str) -> str:
    """As `text`, for plain ASCII that a file holds thousands of times."""
    return unparsed(dataset, keyword).decode("ascii").strip(" \0") or text(dataset, keyword)


def number(dataset: Dataset, keyword: str) -> float | None:
    element = dataset.get_item(_tag(keyword))
    if element is None or element.value is None or element.value == "":
        return None
    if _is_decimal_text(element, keyword) and not element.value.strip(b" \0"):
        return None
    return float(numbers(dataset, keyword, 1)[0])


def integer(dataset: Dataset, keyword: str) -> int | None:
    return None if (value := number(dataset, keyword)) is None else int(value)


def numbers(dataset: Dataset, keyword: str, count: int | None = None) -> FloatArray:
    """Finite numbers that must be there. Some systems write them with their country's decimal comma."""
    element = dataset.get_item(_tag(keyword))
    if element is None:
        raise Damaged(f"it has no {keyword}")
    try:
        if _is_decimal_text(element, keyword):  # Read here, which is many times as fast as pydicom.
            found = np.fromstring(element.value.rstrip(b" \0").replace(b",", b"."), sep="\\")
        else:
            values = np.array(dataset[keyword].value, ndmin=1)
            found = (np.char.replace(values, ",", ".") if values.dtype.kind == "U" else values).astype(float)
    except ValueError:
        found = np.array([np.nan])
    if not np.isfinite(found).all() or count not in (None, len(found)):
        raise Damaged(f"its {keyword} is not {'a number' if count == 1 else 'the expected list of numbers'}")
    return found


def _is_decimal_text(element: DataElement | RawDataElement, keyword: str) -> bool:
    stated = element.VR if element.VR not in (None, "UN") else _standard_vr(keyword)
    return isinstance(element, RawDataElement) and bool(element.value) and stated in ("DS", "IS")


def referenced_uids(dataset: Dataset, keyword: str) -> tuple[str, ...]:
    return tuple(filter(None, (text(item, "ReferencedSOPInstanceUID") for item in items(dataset, keyword))))


def pixel_shape(dataset: Dataset, path: Path | str) -> tuple[int, int, int]:
    """Frames, rows and columns, from the header alone."""
    frames = int(number(dataset, "NumberOfFrames") or 1)
    rows, columns = (int(numbers(dataset, keyword, 1)[0]) for keyword in ("Rows", "Columns"))
    check_voxels((frames, rows, columns), path)
    return frames, rows, columns


def check_voxels(shape: tuple[int, ...], path: Path | str) -> None:
    if np.prod(shape, dtype=float) > MAX_VOXELS:
        size = " x ".join(map(str, shape))
        raise Unusable(f"{path}: a grid of {size} voxels is larger than the limit of {MAX_VOXELS:,} voxels.")


def pixels(dataset: Dataset, path: Path | str) -> FloatArray:
    """The stored values as (frame, row, column)."""
    shape = pixel_shape(dataset, path)
    if not dataset.get("PixelData"):
        raise Damaged("it is cut short before its pixels")
    if number(dataset, "SamplesPerPixel") != 1:
        raise Damaged("it does not have one value for each pixel")
    syntax = dataset.file_meta.TransferSyntaxUID
    if not syntax.is_compressed:
        if not 0 <= len(dataset.PixelData) - np.prod(shape) * dataset.BitsAllocated // 8 <= 1:
            raise Damaged("its pixels do not match its stated size")
        return np.asarray(dataset.pixel_array, np.float32).reshape(shape)
    if syntax in compressed.DECODERS:
        try:
            return compressed.decoded(dataset, shape)
        except (ValueError, RuntimeError):
            raise Damaged(f"its pixels ({syntax.name}) cannot be decoded") from None
    try:
        return np.asarray(dataset.pixel_array, np.float32).reshape(shape)
    except RuntimeError:
        raise Unusable(f"{path}: its pixels ({syntax.name}) cannot be decoded. Export it uncompressed.") from None


def listed(names: Sequence[str]) -> str:
    """At most six, for a message."""
    return ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")
