"""Pixels in JPEG, JPEG Lossless, JPEG-LS and JPEG 2000.

They go through imagecodecs, which checks a frame's stated size before it allocates, and raises an error for a damaged
one. GDCM, which pydicom would use, ends the whole process on some.
"""

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.encaps import generate_frames

from rtfed.arrays import FloatArray

DECODERS = {
    **dict.fromkeys(uid.JPEGTransferSyntaxes, "jpeg8_decode"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls_decode"),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "jpeg2k_decode"),
}
_END_OF_IMAGE = b"\xff\xd9"


def decoded(dataset: Dataset, shape: tuple[int, int, int]) -> FloatArray:
    """The stored values as (frame, row, column). Raises `ValueError` or `RuntimeError` if they are damaged."""
    import imagecodecs  # Few exports need it.

    decode = getattr(imagecodecs, DECODERS[dataset.file_meta.TransferSyntaxUID])
    stored = np.zeros(shape, f"{'i' if dataset.PixelRepresentation else 'u'}{dataset.BitsAllocated // 8}")
    for frame, packed in zip(stored, generate_frames(dataset.PixelData, number_of_frames=shape[0]), strict=True):
        if _END_OF_IMAGE not in packed[-8:]:  # libjpeg would fill the rest with grey.
            raise ValueError("a frame is cut short")
        frame[:] = decode(packed, out=frame)
    unused_bits = dataset.BitsAllocated - dataset.BitsStored  # JPEG has no sign, so it is the highest stored bit.
    return np.asarray((stored << unused_bits) >> unused_bits, np.float32)
