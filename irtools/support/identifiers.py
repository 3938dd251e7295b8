"""Names that must be valid in C and PTX."""

import hashlib
import re

DEFAULT_SLOT_PATTERN = "asl_shade{id}_"
_IDENTIFIER = re.compile(r"[A-Za-z][A-Za-z0-9_]*|_[A-Za-z0-9_]+")


def get_slot_key(id: str) -> str:
    """Return `id` as it appears in a slot's C name: `car-paint` becomes `car_paint`."""
    return re.sub(r"\W", "_", id)


def is_identifier(name: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(name))


def make_identifier(name: str, unit: str = "") -> str:
    """Return a valid identifier derived from `name`, unique for each `name` and `unit`."""
    if not unit and is_identifier(name):
        return name
    digest = hashlib.sha256(f"{unit}\0{name}".encode(errors="surrogateescape")).hexdigest()
    prefix = "_".join(re.findall(r"[A-Za-z][A-Za-z0-9]*", name))
    return f"{prefix[:48] or 'x'}_{digest[:12]}"
