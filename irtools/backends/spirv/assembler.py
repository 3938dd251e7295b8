"""Collects a unit's instructions, and the tables with which the linker merges them undecoded.

A unit's code is a complete, valid SPIR-V module, followed by four arrays:
  keys       for each id, a 64-bit hash that equivalent ids of all units share; 0 if it is internal
  owner_ids  for each word before the functions, an id; if that is a duplicate, the word is omitted
  sections   for each such word, its section of the linked module
  id_mask    for each word, whether it is an id
"""

from array import array
from functools import lru_cache
from hashlib import blake2b
from itertools import accumulate, chain

from irtools.backends.spirv import binary
from irtools.backends.spirv.binary import Words, encode_instruction, encode_string
from irtools.backends.spirv.details import EntryPointKind, SpirvDetails
from irtools.backends.spirv.grammar import (
    OPCODES,
    OPERAND_FORMATS,
    Capability,
    Decoration,
    LinkageType,
    get_id_mask,
)
from irtools.backends.unit import Unit, UnitHeader

_MAX_DEBUG_NAME_LENGTH = 1024


@lru_cache(maxsize=1 << 16)
def compute_id_key(*identity: object) -> int:
    """Hash `identity` to a non-zero 64-bit key."""
    return int.from_bytes(blake2b(repr(identity).encode(), digest_size=8).digest(), "little") or 1


class Assembler:
    def __init__(self) -> None:
        self.keys = [0]
        self.capabilities = {Capability.Addresses, Capability.Kernel, Capability.Linkage}
        self.entry_points: list[tuple[int, str]] = []
        self.input_ids: Words = []
        self.variable_ids: Words = []
        self.function_declarations: list[Words] = []  # imports, which every link resolves
        self.function_definitions: list[Words] = []
        # For each entry point, the index in `function_definitions` at which a link may add calls.
        self.prologue_indices: dict[EntryPointKind, list[int]] = {"kernels": [], "exports": []}
        self.caller_indices: list[int] = []  # of the OpFunction of each caller of an import
        # For each section, the words, owner id and linked section of each instruction.
        self._sections: dict[int, list[tuple[Words, int, int]]] = {
            section: [] for section in range(binary.DISCARDED)
        }
        self._interned_ids: dict[tuple[object, ...], int] = {}
        self.opencl_std_id = self.allocate_id("OpenCL.std")
        words = encode_instruction(
            "ExtInstImport", self.opencl_std_id, *encode_string("OpenCL.std")
        )
        self.add_instruction(binary.EXT_INST_IMPORTS, words, self.opencl_std_id)

    def allocate_id(self, *identity: object) -> int:
        """Return a new id. The linker merges ids that have the same non-empty `identity`."""
        self.keys.append(compute_id_key(*identity) if identity else 0)
        return len(self.keys) - 1

    def add_instruction(
        self, section: int, words: Words, owner_id: int = 0, *, is_linked: bool = True
    ) -> None:
        linked_section = section if is_linked else binary.DISCARDED
        self._sections[section].append((words, owner_id, linked_section))

    def intern(self, name: str, *operands: int) -> int:
        """Return the id of a type or constant, declared once. `operands` omit the result id."""
        cache_key = (name, *operands)
        if cache_key not in self._interned_ids:
            result_index = OPERAND_FORMATS[OPCODES[name]].index("r")
            words = encode_instruction(name, *operands[:result_index], 0, *operands[result_index:])
            identity = [
                self.keys[word] if is_id else word + 1
                for word, is_id in zip(words, get_id_mask(words[0]), strict=True)
            ]
            del identity[result_index + 1]
            result_id = self.allocate_id(*identity) if all(identity) else self.allocate_id()
            words[result_index + 1] = self._interned_ids[cache_key] = result_id
            self.add_instruction(binary.GLOBAL_DECLARATIONS, words, result_id)
        return self._interned_ids[cache_key]

    def add_decoration(self, target_id: int, *operands: int, owner_id: int = 0) -> None:
        words = encode_instruction("Decorate", target_id, *map(int, operands))
        self.add_instruction(binary.ANNOTATIONS, words, owner_id)

    def add_debug_name(self, target_id: int, name: str) -> None:
        words = encode_instruction("Name", target_id, *encode_string(name[:_MAX_DEBUG_NAME_LENGTH]))
        self.add_instruction(binary.DEBUG_NAMES, words)

    def set_linkage(self, target_id: int, name: str, *, is_defined: bool) -> None:
        linkage_type = LinkageType.Export if is_defined else LinkageType.Import
        words = encode_instruction(
            "Decorate", target_id, Decoration.LinkageAttributes, *encode_string(name), linkage_type
        )
        self.add_instruction(binary.EXPORT_ANNOTATIONS, words, is_linked=is_defined)

    def build_unit(
        self, header: UnitHeader, version: str, relocator_ids: tuple[int, int] | None
    ) -> Unit:
        # The words that precede a section. The linker discards them, and generates its own.
        section_prefixes = {
            binary.EXT_INST_IMPORTS: binary.encode_header_and_capabilities(
                version, len(self.keys), self.capabilities
            ),
            binary.EXECUTION_MODES: binary.encode_memory_model_and_entry_points(
                version, self.entry_points, self.input_ids, self.variable_ids
            ),
            binary.DEBUG_NAMES: binary.SOURCE_INSTRUCTION,
        }
        module, owner_ids = array("I"), array("I")
        linked_sections, mask = bytearray(), bytearray()
        for section, entries in self._sections.items():
            prefix_entry = section_prefixes.get(section, []), 0, binary.DISCARDED
            for words, owner_id, linked_section in [prefix_entry, *entries]:
                module.extend(words)
                owner_ids.extend([owner_id] * len(words))
                linked_sections += bytes([linked_section]) * len(words)
                is_discarded = linked_section == binary.DISCARDED
                mask += bytes(len(words)) if is_discarded else get_id_mask(words[0])
        module.extend(chain.from_iterable(self.function_declarations))
        function_start = len(module)
        module.extend(chain.from_iterable(self.function_definitions))
        mask += bytes(function_start - len(mask))
        mask += b"".join([get_id_mask(words[0]) for words in self.function_definitions])
        offsets = [0, *accumulate(map(len, self.function_definitions))]
        header.caller_offsets = [offsets[index] for index in self.caller_indices]
        header.requirements = [capability.name for capability in sorted(self.capabilities)]
        details = SpirvDetails(
            id_count=len(self.keys),
            global_word_count=len(owner_ids),
            function_start=function_start,
            word_count=len(module),
            entry_points=self.entry_points,
            input_ids=self.input_ids,
            variable_ids=self.variable_ids,
            prologue_offsets={
                kind: [offsets[index] for index in indices]
                for kind, indices in self.prologue_indices.items()
            },
            relocator=relocator_ids,
        )
        code = b"".join([module, array("Q", self.keys), owner_ids, linked_sections, mask])
        return Unit(header, code, details)


def get_spirv_module(unit: Unit) -> bytes:
    """Return the standalone SPIR-V module in `unit`, without the linker's tables."""
    return unit.code[: 4 * unit.get_details(SpirvDetails).word_count]
