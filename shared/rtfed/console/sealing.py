"""A browser keeps addresses in its history, and may copy that to other machines. So a patient's ID goes in sealed."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

_MARK = "~"


class Seal:
    """Its key ends with the process. A text always gives the same token, so a page has one address."""

    def __init__(self) -> None:
        self._cipher = AESSIV(AESSIV.generate_key(256))

    def token(self, text: str) -> str:
        sealed = self._cipher.encrypt(text.encode(errors="surrogatepass"), None)
        return _MARK + urlsafe_b64encode(sealed).decode().rstrip("=")

    def text(self, token: str) -> str:
        """What is no token of this seal was typed, and stays as it is."""
        if token.startswith(_MARK):
            with suppress(InvalidTag, ValueError):
                return self._cipher.decrypt(urlsafe_b64decode(f"{token[1:]}=="), None).decode(errors="surrogatepass")
        return token
