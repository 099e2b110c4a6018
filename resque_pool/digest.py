"""Short names for long things."""

import binascii


def digest(data: bytes) -> str:
    """Not for secrets. It does without hashlib, which would add to each worker's memory."""
    return f"{binascii.crc32(data):08x}{binascii.crc32(data[::-1]):08x}"
