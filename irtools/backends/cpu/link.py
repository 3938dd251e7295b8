"""Links ELF64 objects into one relocatable object, as `ld -r` does, without a system linker."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from irtools.backends.cpu.symbols import KERNEL_PREFIX, USER_PREFIX, remove_prefix
from irtools.backends.selection import get_public_exports
from irtools.backends.unit import Unit
from irtools.diagnostics import TARGET, Error
lazy from irtools.ir.demangling import format_symbol

_MAX_ALIGNMENT = 1 << 28
_ELF64_EHDR = struct.Struct("<16sHHIQQQIHHHHHH")
_ELF64_SHDR = struct.Struct("<IIQQQQIIQQ")
_ELF64_SYM = struct.Struct("<IBBHQQ")
_ELF64_RELA = struct.Struct("<QIIq")  # r_info is split into r_type and r_sym
_SHT_SYMTAB, _SHT_STRTAB, _SHT_RELA, _SHT_NOBITS = 2, 3, 4, 8
_SHF_ALLOC, _SHF_MERGE, _SHF_STRINGS, _SHF_INFO_LINK = 0x2, 0x10, 0x20, 0x40
_SHN_UNDEF = 0
_STB_LOCAL, _STB_GLOBAL = 0, 1
_STT_NOTYPE, _STT_SECTION = 0, 3

# The name of a global symbol, or the object index and symbol index of a local one.
type _SymbolKey = bytes | tuple[int, int]


class CpuDetails(Struct):
    """The details of the runtime unit. Other units have none."""

    launcher_name: str


class _FileHeader(NamedTuple):
    e_ident: bytes
    e_type: int
    e_machine: int
    e_version: int
    e_entry: int
    e_phoff: int
    e_shoff: int
    e_flags: int
    e_ehsize: int
    e_phentsize: int
    e_phnum: int
    e_shentsize: int
    e_shnum: int
    e_shstrndx: int


class _SectionHeader(NamedTuple):
    sh_name: int
    sh_type: int
    sh_flags: int
    sh_addr: int
    sh_offset: int
    sh_size: int
    sh_link: int
    sh_info: int
    sh_addralign: int
    sh_entsize: int

    def get_contents(self, object_code: bytes) -> bytes:
        return object_code[self.sh_offset : self.sh_offset + self.sh_size]

    def read_string(self, object_code: bytes, string_offset: int) -> bytes:
        """Return the null-terminated string at `string_offset` in this string table."""
        start = self.sh_offset + string_offset
        return object_code[start : object_code.index(b"\0", start)]


@dataclass
class _OutputSection:
    index: int
    sh_type: int
    sh_flags: int
    sh_addralign: int = 1
    sh_size: int = 0
    data: bytearray = field(default_factory=bytearray)
    # Each entry is (r_offset, r_type, symbol key, r_addend).
    relocations: list[tuple[int, int, _SymbolKey, int]] = field(default_factory=list)


@dataclass
class _Symbol:
    name: bytes
    st_type: int = _STT_NOTYPE
    st_shndx: int = _SHN_UNDEF
    st_value: int = 0
    st_size: int = 0


# The output section of each input section and the offset in it, by input section index.
type _SectionMap = dict[int, tuple[_OutputSection, int]]


class _Linker:
    def __init__(self) -> None:
        self.sections: dict[bytes, _OutputSection] = {}
        self.symbols: dict[_SymbolKey, _Symbol] = {}

    def add_object(self, object_index: int, code: bytes, aliases: dict[bytes, bytes]) -> None:
        file_header = _FileHeader._make(_ELF64_EHDR.unpack_from(code))
        table_end = file_header.e_shoff + file_header.e_shnum * _ELF64_SHDR.size
        header_table = code[file_header.e_shoff : table_end]
        headers = list(map(_SectionHeader._make, _ELF64_SHDR.iter_unpack(header_table)))
        section_map: _SectionMap = {}
        for index, header in enumerate(headers):
            name = headers[file_header.e_shstrndx].read_string(code, header.sh_name)
            if header.sh_flags & _SHF_ALLOC or name == b".note.GNU-stack":
                section_map[index] = self._add_section(name, header, code)
        symbol_keys = list(self._add_symbols(object_index, code, headers, section_map, aliases))
        for header in headers:
            if header.sh_type == _SHT_RELA and header.sh_info in section_map:
                section, output_offset = section_map[header.sh_info]
                entries = _ELF64_RELA.iter_unpack(header.get_contents(code))
                for r_offset, r_type, r_sym, r_addend in entries:
                    section.relocations.append(
                        (output_offset + r_offset, r_type, symbol_keys[r_sym], r_addend)
                    )

    def _add_section(
        self, name: bytes, header: _SectionHeader, code: bytes
    ) -> tuple[_OutputSection, int]:
        """Append an input section to the output section `name`. Return that and the offset."""
        if name not in self.sections:
            sh_flags = header.sh_flags & ~(_SHF_MERGE | _SHF_STRINGS)
            self.sections[name] = _OutputSection(len(self.sections) + 1, header.sh_type, sh_flags)
        section = self.sections[name]
        has_contents = header.sh_type != _SHT_NOBITS
        if (
            header.sh_addralign > _MAX_ALIGNMENT
            or header.sh_type != section.sh_type
            or (has_contents and header.sh_size > len(code))
        ):
            raise ValueError(
                f"section {name!r} has an invalid sh_addralign={header.sh_addralign}, "
                f"sh_type={header.sh_type} or sh_size={header.sh_size}"
            )
        section.sh_addralign = max(section.sh_addralign, header.sh_addralign)
        output_offset = section.sh_size + -section.sh_size % max(header.sh_addralign, 1)
        section.sh_size = output_offset + header.sh_size
        if has_contents:
            section.data += bytes(output_offset - len(section.data)) + header.get_contents(code)
        return section, output_offset

    def _add_symbols(
        self,
        object_index: int,
        code: bytes,
        headers: list[_SectionHeader],
        section_map: _SectionMap,
        aliases: dict[bytes, bytes],
    ) -> Iterator[_SymbolKey]:
        """Add the symbols of one object, and yield their keys in symbol table order."""
        (symtab,) = [header for header in headers if header.sh_type == _SHT_SYMTAB]
        entries = _ELF64_SYM.iter_unpack(symtab.get_contents(code))
        for index, (st_name, st_info, _, st_shndx, st_value, st_size) in enumerate(entries):
            name = headers[symtab.sh_link].read_string(code, st_name)
            st_bind, st_type = st_info >> 4, st_info & 0xF
            key: _SymbolKey
            if st_bind == _STB_LOCAL:
                key = (object_index, index)
                name += b".%d.%d" % key  # LLVM's JIT resolves even local symbols by name
            else:
                key = aliases.get(name, name)
            if st_shndx in section_map:
                section, output_offset = section_map[st_shndx]
                if st_type == _STT_SECTION:
                    st_type = _STT_NOTYPE
                self.symbols[key] = _Symbol(
                    name, st_type, section.index, output_offset + st_value, st_size
                )
            elif st_bind != _STB_LOCAL:
                self.symbols.setdefault(key, _Symbol(name))
            yield key

    def _assign_output_names(self, global_keys: set[_SymbolKey]) -> dict[_SymbolKey, bytes]:
        """Remove the name prefixes. A local symbol keeps its prefix if names would collide."""
        output_names: dict[_SymbolKey, bytes] = {}
        used_names: set[bytes] = set()
        for key in sorted(self.symbols, key=lambda key: key not in global_keys):
            name = self.symbols[key].name
            unprefixed_name = remove_prefix(name)
            if unprefixed_name in used_names and key in global_keys:
                message = (
                    t"exported symbol `{format_symbol(unprefixed_name.decode())}` conflicts with "
                    t"a C library function or a generated entry point on {TARGET}"
                )
                raise Error("duplicate", message, help="rename the function")
            output_names[key] = name if unprefixed_name in used_names else unprefixed_name
            used_names.add(unprefixed_name)
        return output_names

    def write_object(self, template_header: _FileHeader, public_names: set[bytes]) -> bytes:
        """Return the linked object.

        Only the definitions in `public_names` stay global, so that one program can link two libraries.
        """
        global_keys = {
            key
            for key, symbol in self.symbols.items()
            if key in public_names or symbol.st_shndx == _SHN_UNDEF
        }
        sorted_keys = sorted(self.symbols, key=global_keys.__contains__)  # ELF needs locals first
        symbol_indices = {key: index for index, key in enumerate(sorted_keys, 1)}
        string_table = bytearray(1)

        def add_string(name: bytes) -> int:
            string_offset = len(string_table)
            string_table.extend(name + b"\0")
            return string_offset

        output_names = self._assign_output_names(global_keys)
        symbol_table = bytearray(_ELF64_SYM.size)
        for key in sorted_keys:
            symbol = self.symbols[key]
            st_name = add_string(output_names[key])
            st_bind = _STB_GLOBAL if key in global_keys else _STB_LOCAL
            st_info = st_bind << 4 | symbol.st_type
            symbol_table += _ELF64_SYM.pack(
                st_name, st_info, 0, symbol.st_shndx, symbol.st_value, symbol.st_size
            )
        image, header_table = bytearray(_ELF64_EHDR.size), bytearray(_ELF64_SHDR.size)

        def write_section(
            sh_name: int,
            section: _OutputSection,
            sh_link: int = 0,
            sh_info: int = 0,
            sh_entsize: int = 0,
        ) -> None:
            image.extend(bytes(-len(image) % max(section.sh_addralign, 8)))
            header = _SectionHeader(
                sh_name=sh_name,
                sh_type=section.sh_type,
                sh_flags=section.sh_flags,
                sh_addr=0,
                sh_offset=len(image),
                sh_size=section.sh_size or len(section.data),
                sh_link=sh_link,
                sh_info=sh_info,
                sh_addralign=section.sh_addralign,
                sh_entsize=sh_entsize,
            )
            header_table.extend(_ELF64_SHDR.pack(*header))
            image.extend(section.data)

        for name, section in self.sections.items():
            write_section(add_string(name), section)
        symtab = _OutputSection(len(self.sections) + 1, _SHT_SYMTAB, 0, 8, data=symbol_table)
        strtab = _OutputSection(symtab.index + 1, _SHT_STRTAB, 0, data=string_table)
        first_global_index = len(sorted_keys) - len(global_keys) + 1
        write_section(
            add_string(b".symtab"), symtab, strtab.index, first_global_index, _ELF64_SYM.size
        )
        # Add the names of the relocation sections before the string table is written.
        relocated_sections = {
            add_string(b".rela" + name): section
            for name, section in self.sections.items()
            if section.relocations
        }
        write_section(add_string(b".strtab"), strtab)
        for index, (sh_name, section) in enumerate(relocated_sections.items(), strtab.index + 1):
            entries = [
                _ELF64_RELA.pack(r_offset, r_type, symbol_indices[key], r_addend)
                for r_offset, r_type, key, r_addend in section.relocations
            ]
            rela = _OutputSection(
                index, _SHT_RELA, _SHF_INFO_LINK, 8, data=bytearray().join(entries)
            )
            write_section(sh_name, rela, symtab.index, section.index, _ELF64_RELA.size)
        image += bytes(-len(image) % 8)
        file_header = template_header._replace(
            e_shoff=len(image),
            e_shnum=len(header_table) // _ELF64_SHDR.size,
            e_shstrndx=strtab.index,
        )
        _ELF64_EHDR.pack_into(image, 0, *file_header)
        return bytes(image + header_table)


def link_objects(units: Sequence[Unit], public_names: Iterable[str]) -> bytes:
    """Link the objects of `units`. `public_names` are the prefixed names that stay global."""
    linker = _Linker()
    for object_index, unit in enumerate(units):
        aliases = {
            (USER_PREFIX + alias).encode(): (USER_PREFIX + aliasee).encode()
            for alias, aliasee in unit.header.aliases.items()
        }
        linker.add_object(object_index, unit.code, aliases)
    template_header = _FileHeader._make(_ELF64_EHDR.unpack_from(units[0].code))
    return linker.write_object(template_header, {name.encode() for name in public_names})


def link_units(units: Sequence[Unit]) -> bytes:
    kernel_symbols = [
        KERNEL_PREFIX + kernel.name + suffix
        for unit in units
        for kernel in unit.header.kernels
        for suffix in ("", "_packed")
    ]
    public_names = kernel_symbols or [USER_PREFIX + name for name in get_public_exports(units)]
    public_names += [unit.get_details(CpuDetails).launcher_name for unit in units if unit.details]
    return link_objects(units, public_names)
