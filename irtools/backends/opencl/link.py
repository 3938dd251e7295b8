"""Links OpenCL C as text. The names of internal symbols are already unique."""

import re
from collections.abc import Sequence
from itertools import pairwise

from msgspec import Struct

from irtools.backends.inlining import get_inlining_offsets
from irtools.backends.opencl import EXTERNAL_PREFIX
from irtools.backends.unit import Unit
from irtools.support.identifiers import make_identifier

ALWAYS_INLINE = "__attribute__((always_inline))\n"
_KERNEL_QUALIFIER = re.compile(rb"^__kernel ", re.MULTILINE)
# Intel's CPU vectoriser miscompiles kernels that convert a private pointer to an integer.
_SCALAR_KERNEL_QUALIFIER = b"""#ifdef cl_intel_vec_len_hint
__attribute__((intel_vec_len_hint(1)))
#endif
__kernel """


class OpenCLDetails(Struct):
    snippets: dict[str, str]  # the prelude's typedefs and helpers, by name
    prototypes: str
    unprefixed_exports: list[str]  # the functions whose unprefixed names are valid in OpenCL C
    has_tagged_private_pointers: bool


def link_units(units: Sequence[Unit], *, can_contract: bool) -> bytes:
    all_details = [unit.get_details(OpenCLDetails) for unit in units]
    headers = [unit.header for unit in units]
    extensions = sorted({name for header in headers for name in header.requirements})
    snippets = {name: text for details in all_details for name, text in details.snippets.items()}
    lines = [
        f"#pragma OPENCL FP_CONTRACT {'ON' if can_contract else 'OFF'}",
        *[f"#pragma OPENCL EXTENSION {name} : enable" for name in extensions],
    ]
    if not any(header.kernels for header in headers):  # user code calls the exports by name
        lines += [
            f"#define {EXTERNAL_PREFIX}{name} {name}"
            for details in all_details
            for name in details.unprefixed_exports
        ]
    aliases = {alias: aliasee for header in headers for alias, aliasee in header.aliases.items()}
    lines += [
        f"#define {EXTERNAL_PREFIX}{make_identifier(alias)} {EXTERNAL_PREFIX}{make_identifier(aliasee)}"
        for alias, aliasee in aliases.items()
    ]
    lines += ["", *snippets.values(), "", "".join(details.prototypes for details in all_details)]
    sources = [unit.code for unit in units]
    for index, offsets in get_inlining_offsets(units).items():
        pieces = [sources[index][start:end] for start, end in pairwise([0, *offsets, None])]
        sources[index] = ALWAYS_INLINE.encode().join(pieces)
    if any(details.has_tagged_private_pointers for details in all_details):
        sources = [_KERNEL_QUALIFIER.sub(_SCALAR_KERNEL_QUALIFIER, code) for code in sources]
    return b"\n".join(["\n".join(lines).encode(), *sources])
