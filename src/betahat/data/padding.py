"""What is no part of a label, whether it comes from a file or a frame."""

import unicodedata

PADDING = " \t\r\n\0\x1a\u00a0\u200b\u202f\u3000\ufeff"


def tidied(texts: list[str]) -> list[str]:
    """Texts without padding, and with their accents composed. The same list if none changes."""
    joined = "\0".join(["", *texts, ""])
    pads = (pad for pad in PADDING if pad in joined)
    padded = any(f"{pad}\0" in joined or f"\0{pad}" in joined for pad in pads)
    if not padded and unicodedata.is_normalized("NFC", joined):
        return texts
    return [unicodedata.normalize("NFC", text.strip(PADDING)) for text in texts]
