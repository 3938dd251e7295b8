"""The typedefs, macros and helper functions that units use. The linker emits each name once."""

from irtools.backends.opencl.syntax import ADDRESS_SPACE_QUALIFIERS, ADDRESS_SPACE_TAGS

# Extracts the tag of the generic pointer `p`. The addend compensates for sign-extended addresses.
_TAG_EXPRESSION = "(p + (1UL << 60)) >> 61"

# Intel's CPU compiler can crash in loop vectorisation. Work-item vectorisation stays enabled.
_SCALAR_LOOP_MACRO = """#ifdef cl_intel_vec_len_hint
#define SCALAR_LOOP _Pragma("clang loop vectorize(disable)")
#else
#define SCALAR_LOOP
#endif"""

# If NVIDIA's compiler can trace an address to a variable, it also uses that variable's symbol in the
# accesses to the other address spaces, which its assembler rejects.
_OPTIMISATION_BARRIER = """#ifdef __NV_CL_C_VERSION
    __asm__("" : "+l"(p));
#endif"""

# NVIDIA's mem_fence orders accesses only within the work-group.
_FENCE_MACRO = """#ifdef __NV_CL_C_VERSION
#define {name}(flags) __asm__ volatile("membar.{level};" ::: "memory")
#else
#define {name}(flags) mem_fence(flags)
#endif"""


class Prelude:
    """Each `define_*` method adds a definition to `snippets` and returns its C identifier."""

    def __init__(self) -> None:
        self.extensions: dict[str, None] = {}
        self.snippets: dict[str, str] = {}
        self.has_tagged_private_pointers = False

    def enable_extension(self, extension: str) -> None:
        self.extensions[extension] = None

    def define_scalar_loop(self) -> str:
        self.snippets["SCALAR_LOOP"] = _SCALAR_LOOP_MACRO
        return "SCALAR_LOOP"

    def define_fence(self, *, is_system_scope: bool) -> str:
        name = "IRTOOLS_SYSTEM_FENCE" if is_system_scope else "IRTOOLS_DEVICE_FENCE"
        level = "sys" if is_system_scope else "gl"
        self.snippets[name] = _FENCE_MACRO.format(name=name, level=level)
        return name

    def define_may_alias_type(self, scalar_type: str) -> str:
        """Define a type for memory accesses, because LLVM IR has no strict aliasing rule."""
        name = f"any_{scalar_type}"
        self.snippets[name] = f"typedef {scalar_type} __attribute__((may_alias)) {name};"
        return name

    def _define_dispatch_function(
        self, name: str, signature: str, statement_template: str, qualifiers: list[str]
    ) -> str:
        """Define a function that switches on the address space of the generic pointer `p`."""
        lines = [
            f"static inline {signature}",
            "{",
            _OPTIMISATION_BARRIER,
            f"    switch ({_TAG_EXPRESSION}) {{",
        ]
        for address_space, qualifier in reversed(ADDRESS_SPACE_QUALIFIERS.items()):
            if qualifier in qualifiers:
                tag = ADDRESS_SPACE_TAGS[address_space]
                label = f"case {tag >> 61}" if tag else "default"
                address = f"(p - {tag:#x}UL)" if tag else "p"
                statement = statement_template.format(space=qualifier, address=address)
                lines.append(f"    {label}: {statement}")
        self.snippets[name] = "\n".join([*lines, "    }", "}"])
        return name

    def _format_access_template(self, scalar_type: str, is_volatile: bool) -> str:
        """Return an lvalue with the placeholders `{space}` and `{address}`."""
        volatile = "volatile " if is_volatile else ""
        return f"*({volatile}{{space}} {self.define_may_alias_type(scalar_type)} *){{address}}"

    def define_generic_load(self, scalar_type: str, is_volatile: bool) -> str:
        name = f"generic_{'volatile_' if is_volatile else ''}load_{scalar_type}"
        signature = f"{scalar_type} {name}(ulong p)"
        statement = f"return {self._format_access_template(scalar_type, is_volatile)};"
        qualifiers = list(ADDRESS_SPACE_QUALIFIERS.values())
        return self._define_dispatch_function(name, signature, statement, qualifiers)

    def define_generic_store(self, scalar_type: str, is_volatile: bool) -> str:
        name = f"generic_{'volatile_' if is_volatile else ''}store_{scalar_type}"
        signature = f"void {name}(ulong p, {scalar_type} value)"
        statement = f"{self._format_access_template(scalar_type, is_volatile)} = value; break;"
        qualifiers = ["__global", "__private", "__local"]
        return self._define_dispatch_function(name, signature, statement, qualifiers)

    def define_struct(self, element_type: str, element_count: int, alignment: int) -> str:
        name = f"struct_{element_count}_{element_type}_{alignment}"
        body = f"{{ {element_type} words[{element_count}]; }}"
        self.snippets[name] = f"typedef struct __attribute__((aligned({alignment}))) {body} {name};"
        return name
