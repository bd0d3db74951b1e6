"""Any text as the printable ASCII that FITS allows, and back."""

import re
from urllib.parse import quote, unquote

# astropy misreads a quote before a slash or at the break of a long string, so quotes are escaped too.
_PLAIN = "".join(chr(code) for code in range(32, 127) if chr(code) not in "%'")


def encode_text(text: str) -> str:
    """Percent-encode what a FITS card or column cannot hold: `β Pic` becomes `%CE%B2 Pic`."""
    encoded = quote(text, safe=_PLAIN, errors="surrogateescape")
    # Readers strip blanks at the ends, and a final & announces a continuation card.
    return re.sub(r"^ |[ &]$", lambda end: quote(end[0]), encoded)


def decode_text(text: str) -> str:
    return unquote(text, errors="surrogateescape")
