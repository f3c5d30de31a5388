import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from rtfed.privacy.masking import Masker
from rtfed.privacy.randomness import CHUNK
from rtfed.wire import keys as key_checks
from rtfed.wire.keys import Keys

PRIME = 2**255 - 19
HIGH_BIT = 2**255
OF_ORDER_8 = (
    325606250916557431795983626356110631294008115727848805560023387167927233504,
    39382357235489614581723060781553021112529911719440698176882885853963445705823,
)


@pytest.mark.parametrize("size", [3, CHUNK + 3])
def test_a_pairs_mask_is_aes_in_counter_mode_under_hkdf_of_both_keys_the_study_and_the_request(size):
    first, second = sorted((Keys(b"a"), Keys(b"b")), key=lambda keys: keys.public_exchange)
    key = HKDF(SHA256(), 32, b"study", b"rtfed mask 2 request").derive(
        first.exchange.exchange(second.exchange.public_key())
        + bytes.fromhex(first.public_exchange + second.public_exchange)
    )
    stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor().update(bytes(8 * size))
    masker = Masker(first.exchange, [bytes.fromhex(keys.public_exchange) for keys in (first, second)], "study")
    assert masker.mask(np.zeros(size, "<u8"), "request").tobytes() == stream


def encoded(number):
    return number.to_bytes(32, "little")


def twins(key):
    """Other keys that share the same secret with everyone: plus the point of order 2, and with the unused bit set."""
    number = int.from_bytes(key, "little")
    shifted = pow(number, -1, PRIME)
    return [encoded(one) for one in (shifted, number + HIGH_BIT, shifted + HIGH_BIT)]


def test_an_honest_peers_mask_holds_whatever_twins_the_others_bring():
    zeros, opposed = np.zeros(4, "<u8"), 0
    for number in range(20):
        site, peer = Keys(bytes([number])), Keys(bytes([number, 1]))
        own, honest = (bytes.fromhex(keys.public_exchange) for keys in (site, peer))
        for hostile in (honest, own, *twins(honest), *twins(own)):
            opposed += hostile in twins(honest) and (own < hostile) != (own < honest)
            assert Masker(site.exchange, [own, honest, hostile], "study").mask(zeros, "request").all()
    assert opposed


@pytest.mark.parametrize("high", [0, HIGH_BIT])
@pytest.mark.parametrize("point", [0, 1, PRIME - 1, PRIME, PRIME + 1, *OF_ORDER_8])
def test_a_key_of_small_order_is_unsound_in_every_encoding(point, high):
    assert not key_checks.is_sound_exchange_key(encoded(point + high).hex())
    assert key_checks.is_sound_exchange_key(Keys().public_exchange)
