"""Reading the times that Resque's clients write."""

from __future__ import annotations

import functools
import re
from datetime import datetime

_ZONES = {
    name: offset
    for offset, names in {
        "-08": "PST",
        "-07": "PDT MST",
        "-06": "MDT CST",
        "-05": "CDT EST",
        "-04": "EDT",
        "+00": "UTC GMT WET",
        "+01": "BST CET WEST",
        "+02": "CEST EET",
        "+03": "EEST MSK",
        "+09": "JST KST",
        "+10": "AEST",
        "+11": "AEDT",
    }.items()
    for name in names.split()
}


@functools.lru_cache(256)
def parse_time(text: str) -> float | None:
    """As any Resque client writes one. A zone that isn't known is taken for this machine's."""
    if ruby := re.fullmatch(r"(\d{4})/(\d\d)/(\d\d) (\S+) ?(\S*)", text):
        offset = _ZONES.get(ruby[5], ruby[5] if ruby[5].startswith(("+", "-")) else "")
        text = (
            f"{ruby[1]}-{ruby[2]}-{ruby[3]}T{ruby[4]}{offset and f'{offset[:3]}:{offset[3:]:0<2}'}"
        )
    try:
        if text[:4].isdecimal():
            # Python 3.10 reads neither Z nor Ruby's nanoseconds.
            text = re.sub(r"\.(\d+)", lambda digits: f".{digits[1]:0<6.6}", text)
            return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()
        import email.utils  # late, since it is slow to import

        # PHP's "Tue Jan 02 04:04:05 CET 2024", and Node's, which ends in "GMT+0100 (...)".
        text = re.sub(r"GMT(?=[+-])| \(.*", "", text)
        if php := re.fullmatch(r"(.*) (\S+:\S+) (\S+) (\d{4})", text):
            text = f"{php[1]} {php[4]} {php[2]} {_ZONES.get(php[3], php[3]):0<5}"
        return email.utils.parsedate_to_datetime(text).timestamp()
    except (ValueError, OverflowError, OSError):
        return None
