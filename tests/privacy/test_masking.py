import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from rtfed.privacy.masking import Masker
from rtfed.privacy.randomness import CHUNK
from rtfed.schema.keys import Keys


@pytest.mark.parametrize("size", [3, CHUNK + 3])
def test_a_pairs_mask_is_aes_in_counter_mode_under_hkdf_of_the_study_and_the_request(size):
    first, second = sorted((Keys(b"a"), Keys(b"b")), key=lambda keys: keys.public_exchange)
    key = HKDF(SHA256(), 32, b"study", b"rtfed mask 1 request").derive(
        first.exchange.exchange(second.exchange.public_key())
    )
    stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor().update(bytes(8 * size))
    masker = Masker(first.exchange, [bytes.fromhex(keys.public_exchange) for keys in (first, second)], "study")
    assert masker.mask(np.zeros(size, "<u8"), "request").tobytes() == stream
