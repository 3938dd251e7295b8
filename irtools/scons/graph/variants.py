"""Expands a library's targets and variants into build configurations."""

import re
from typing import NamedTuple

from msgspec.structs import replace

from irtools.config.library import LibraryConfig, expand_variants
from irtools.config.target import TargetConfig
from irtools.support.hashing import hash_bytes


class BuildConfiguration(NamedTuple):
    """What one artifact is built for: a target, with a variant's defines added to its own."""

    target: TargetConfig
    variant: dict[str, str]

    @property
    def variant_suffix(self) -> str:
        """What the variant adds to file names. It has no dot, and the order of keys has no effect."""
        text = "".join(f"-{name}={value}" for name, value in sorted(self.variant.items()))
        escaped = re.sub(r"[^\w=-]", "_", text, flags=re.ASCII)
        if escaped == text and len(text) < 100:
            return text
        return f"{escaped[:80]}-{hash_bytes(text.encode())[:8]}"

    @property
    def label(self) -> str:
        return self.target.name + self.variant_suffix


def expand_configurations(library: LibraryConfig, target: TargetConfig) -> list[BuildConfiguration]:
    return [
        BuildConfiguration(
            replace(target, defines=target.defines | variant.defines), variant.labels
        )
        for variant in expand_variants(library)
    ]
