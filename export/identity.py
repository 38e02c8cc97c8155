"""The hash under which work is stored and compared."""

import hashlib
import json
from typing import Any


def digest(*parts: Any) -> bytes:
    """`parts` are anything that JSON can spell."""
    return hashlib.sha256(json.dumps(parts).encode()).digest()
