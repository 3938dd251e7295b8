"""A seeded generator of well-defined C++ programs that span a host, libraries and fragments.

The units share a header of templates, inline functions, and inline variables with constructors.
They call each other, override each other's weak symbols, and pass bits through doubles.
A function calls only functions that were generated before it, so nothing is recursive.
"""

import random
import re

from tests.support.programs import FLOAT_TYPES, INTEGER_TYPES, PRELUDE, Program

LINKED_UNITS = ("host", "first", "second")  # in link order; the last two are libraries
WORK_ITEM_COUNT = 16
_CPP_PRELUDE = """
extern "C" unsigned long get_global_id(unsigned);
template <class T, int N> struct Table {
    T values[N];
    Table(T (*generate)(u64), u64 seed) { for (int i = 0; i < N; i++) values[i] = generate(seed + i); }
};
template <class T> struct View {
    const T *items[3];
    View(const T *table, int count) { for (int i = 0; i < 3; i++) items[i] = table + i * 2 % count; }
};
union Word { double real; u64 integer; };
union Pair { double real; float halves[2]; };
struct Boxed { double real; u32 tag; };
struct Point { float x, y; };
template <class To, class From> inline To copy_bits(From from) {
    To to{};
    __builtin_memcpy(&to, &from, 8);
    return to;
}
"""
# Multiples of 1/4 below 1024 have 12 bits, so their sums and products are exact in a float.
_EXACT_DOUBLE_CLAMP = "static double tamed(double x) { return x > -1024 && x < 1024 ? __builtin_floor(x * 4) / 4 : 0.5; }"
_BIT_COPY_TYPES = ["Word", "Pair", "Boxed", "Point", "double"]


def get_prelude(*, demote):
    prelude = re.sub("static double tamed.*", _EXACT_DOUBLE_CLAMP, PRELUDE) if demote else PRELUDE
    return "#pragma once" + prelude + _CPP_PRELUDE


class CppProgram(Program):
    """`sections` has the text of "header", of each linked unit, and of each fragment by its id.

    With `demote`, double arithmetic is exact in float. With `mutable`, units write shared data.
    With `undefined_weak`, a weak symbol may have no definition.
    """

    def __init__(self, seed, *, demote, mutable, undefined_weak=True):
        self.rng, self.seed, self.is_fp64_demoted = random.Random(seed), seed, demote
        self.integer_types, self.name_counter, self.can_omit_weak_definition = (
            INTEGER_TYPES,
            0,
            undefined_weak,
        )
        self.structs, self.tables, self.functions, self.hash_term_factories = {}, [], [], []
        self.fragment_ids = [f"{seed}{letter}" for letter in "ab"[: self.rng.randint(1, 2)]]
        self.sections = {unit: [] for unit in ("header", *LINKED_UNITS, *self.fragment_ids)}
        self.top_level_lines = self.header = self.sections["header"]
        for _ in range(self.rng.randint(1, 2)):
            self.add_struct()
        self.add_table()
        self.top_level_lines[:] = [
            line.replace("static const", "inline const") for line in self.top_level_lines
        ]
        self.add_inline_function()
        self.generators = [self.add_generator() for _ in range(2)]
        for _ in range(self.rng.randint(2, 3)):
            self.add_shared_table()
        self.initialiser_inputs = list(self.tables)
        self.add_external_table()
        for _ in range(self.rng.randint(1, 2)):
            self.add_weak_symbol()
            self.add_bit_copy_function()
        if mutable:
            self.add_mutable_state()
        self.add_external_function()
        for unit in (*LINKED_UNITS[:0:-1], *self.fragment_ids, "host"):
            self.add_unit_entry_point(unit)

    def get_text(self, section):
        include = "prelude.h" if section == "header" else f"{self.seed}.h"
        lines = [
            f'#include "{include}"',
            f"namespace p{self.seed} {{",
            *self.sections[section],
            "}",
        ]
        return "\n".join(lines) + "\n"

    def generate_constant(self, type):
        if self.is_fp64_demoted and type == "double":
            return f"({self.rng.randint(-36, 36) / 4})"
        return super().generate_constant(type)

    def generate_conversion(self, text, source_type, type):
        if self.is_fp64_demoted and type == "double" and source_type not in FLOAT_TYPES:
            return f"(double)((i32)((u32){text} % 2047) - 1023)"
        return super().generate_conversion(text, source_type, type)

    def generate_float_operation(self, type, left, right):
        if self.is_fp64_demoted and type == "double":
            candidates = [
                f"{left} + {right}",
                f"{left} - {right}",
                f"{left} * {right}",
                f"{left} / 8",
                f"-({left})",
            ]
            candidates += [f"__builtin_{name}({left})" for name in ("fabs", "trunc", "ceil")]
            return f"tamed({self.choose_item(candidates)})"
        return super().generate_float_operation(type, left, right)

    def generate_hash_body(self, statement_count):
        """Return the body of a function that takes `u64 seed` and computes a hash in `h`."""
        self.clear_scope()
        self.declare_variable("seed", "u64")
        return "\n".join(["u64 h = mix(1, seed);", *self.generate_body(statement_count)])

    def add_unit_function(self, unit, specifier):
        """Define a function in `unit` with `specifier` for `static`. Return its prototype."""
        self.top_level_lines = self.sections[unit]
        index = len(self.top_level_lines)
        self.add_function()
        self.top_level_lines[index] = self.top_level_lines[index].replace("static", specifier, 1)
        return self.top_level_lines[index].partition(" {")[0] + ";"

    def add_inline_function(self):
        specifier = self.choose_item(["inline", "static", "template <int N>"])
        start = len(self.header)
        self.add_unit_function("header", specifier)
        if "template" in specifier:
            name, *signature = self.functions.pop()
            self.top_level_lines[start] = self.top_level_lines[start].replace(
                "u64 h = 1;", "u64 h = N;"
            )
            self.functions += [(f"{name}<{argument}>", *signature) for argument in (1, 2)]

    def add_external_function(self):
        self.header.append(self.add_unit_function(self.choose_item(LINKED_UNITS), ""))

    def add_generator(self):
        """Define a function for constructors to call. Return its name and return type."""
        name, type = self.make_name("generate"), self.choose_scalar_type()
        body = self.generate_hash_body(1)
        self.header.append(
            f"inline {type} {name}(u64 seed) {{ {body} return {self.generate_expression(type, 2)}; }}"
        )
        return name, type

    def make_table_parts(self, inputs=()):
        """Return a new table's name, class, constructor arguments, element type and length."""
        (generator, type), count = self.choose_item(self.generators), self.rng.randint(2, 6)
        seed = self.generate_constant("u64")
        if inputs:
            table, source_type, _ = self.choose_item(inputs)
            seed = self.generate_conversion(f"({table}[1])", source_type, "u64")
        return (
            self.make_name("table"),
            f"Table<{type}, {count}>",
            f"({generator}, {seed})",
            type,
            count,
        )

    def add_shared_table(self):
        kind = self.choose_item(["inline", "inline", "template", "local", "static"])
        name, class_name, arguments, type, count = self.make_table_parts()
        class_name = self.choose_item(["const ", ""]) + class_name
        if kind == "template":  # its initialisation is unordered, so no constructor reads it
            self.header += [
                f"template <int K> struct {name} {{ static {class_name} member; }};",
                f"template <int K> {class_name} {name}<K>::member{arguments[:-1]} + K);",
            ]
            self.hash_term_factories += [
                lambda template_argument=template_argument: self.generate_conversion(
                    f"{name}<{template_argument}>::member.values[seed % {count}]", type, "u64"
                )
                for template_argument in (1, 2)
            ]
            return
        if kind == "local":
            self.header.append(
                f"inline const auto &{name}() {{ static {class_name} table{arguments}; return table; }}"
            )
            name += "()"
        else:
            self.header.append(f"{kind} {class_name} {name}{arguments};")
        self.tables.append((f"{name}.values", type, count))
        if kind != "static" and "const" in class_name and self.rng.random() < 0.5:
            view = self.make_name("view")
            self.header.append(f"inline const View<{type}> {view}({name}.values, {count});")
            self.tables.append((f"*{view}.items", type, 3))

    def add_external_table(self):
        name, class_name, arguments, type, count = self.make_table_parts(self.initialiser_inputs)
        class_name = self.choose_item(["const ", ""]) + class_name
        self.header.append(f"extern {class_name} {name};")
        self.sections[self.choose_item(LINKED_UNITS)].append(f"{class_name} {name}{arguments};")
        self.hash_term_factories.append(
            lambda: self.generate_conversion(f"{name}.values[seed % {count}]", type, "u64")
        )

    def add_weak_symbol(self):
        """Declare a symbol with at most one strong definition. It may have no definition."""
        name, is_function = self.make_name("weak"), self.rng.random() < 0.6
        min_definition_count = 0 if self.can_omit_weak_definition else 1
        units = self.rng.sample(LINKED_UNITS, self.rng.randint(min_definition_count, 3))
        strong_unit = self.choose_item([None, *units])
        if units and self.rng.random() < 0.3:
            units.append(self.choose_item(self.fragment_ids))
        if is_function:
            declarator, use = f"u64 {name}(u64 seed)", f"{name}(seed)"
        else:
            declarator, use = f"u64 {name}", name
        attribute = "" if units else "__attribute__((weak)) "
        self.header.append(f"extern {attribute}{declarator};")
        for unit in units:
            value = self.generate_constant("u64")
            definition = f"{{ return mix(seed, {value}); }}" if is_function else f"= {value};"
            attribute = "" if unit == strong_unit else "__attribute__((weak)) "
            self.sections[unit].append(f"{attribute}{declarator} {definition}")
        self.hash_term_factories.append(lambda: use if units else f"(&{name} ? {use} : 5)")

    def add_bit_copy_function(self):
        """Define a function that copies bits in a type that holds or is passed as a double."""
        name, type = self.make_name("carry"), self.choose_item(_BIT_COPY_TYPES)
        prototype = f"{type} {name}({type} a, {type} b, u32 choice)"
        body = self.choose_item(
            [
                "return choice & 1 ? a : b;",
                f"{type} items[3] = {{a, b, a}}; items[choice % 3] = b; return items[choice / 4 % 3];",
                f"for (u32 i = 0; i < choice % 4; i++) {{ {type} t = a; a = b; b = t; }} return a;",
            ]
        )
        unit = self.choose_item(["header", *LINKED_UNITS])
        specifier = "inline " if unit == "header" else ""
        self.sections[unit].append(f"{specifier}{prototype} {{ {body} }}")
        self.header.append(prototype + ";")
        arguments = f"copy_bits<{type}>(h), copy_bits<{type}>(seed), h >> 9"
        self.hash_term_factories.append(lambda: f"copy_bits<u64>({name}({arguments}))")

    def add_mutable_state(self):
        """Define an array that all units share, with one accumulator for each work-item."""
        name, class_name = self.make_name("state"), f"Table<u64, {WORK_ITEM_COUNT}>"
        arguments = f"([](u64 seed) {{ return mix(seed, 3); }}, {self.generate_constant('u64')})"
        variable, definition = self.choose_item(
            [
                (name, f"inline {class_name} {name}{arguments};"),
                (f"{name}<u8>", f"template <class T> {class_name} {name}{arguments};"),
                (
                    f"{name}()",
                    f"inline auto &{name}() {{ static {class_name} s{arguments}; return s; }}",
                ),
            ]
        )
        self.header.append(definition)
        self.hash_term_factories += [lambda: f"({variable}.values[get_global_id(0)] += h)"] * 2

    def add_private_state(self, unit):
        """Define a table and a value that depends on the constructor order in `unit`."""
        lines, order_variable = self.sections[unit], self.make_name("order")
        name, class_name, arguments, type, count = self.make_table_parts(self.initialiser_inputs)
        lines += [f"static {class_name} {name}{arguments};", f"static u64 {order_variable} = 1;"]
        for priority in self.rng.sample(range(101, 200), self.rng.randint(0, 2)):
            lines.append(
                f"__attribute__((constructor({priority}))) static void {self.make_name('start')}() "
                f"{{ {order_variable} = mix({order_variable}, {priority}); }}"
            )
        lines.append(
            f"static const u64 {order_variable}_end = {order_variable} = mix({order_variable}, 7);"
        )
        return (f"{name}.values", type, count), f"{order_variable} + {order_variable}_end"

    def add_unit_entry_point(self, unit):
        """Define the function that hashes the state of `unit`. The kernel calls the host's."""
        table, order_variable = self.add_private_state(unit)
        self.tables.append(table)
        body = self.generate_hash_body(1) + self.generate_call(0)
        self.tables.pop()
        terms = [
            order_variable,
            *[make_term() for make_term in self.hash_term_factories if self.rng.random() < 0.8],
        ]
        if unit == "host":
            terms += [f"visit_{name}(h)" for name in LINKED_UNITS[1:]]
            terms += [f"shade_{id}(h)" for id in self.fragment_ids]
        body += "".join(f"\nh = mix(h, {term});" for term in terms)
        is_fragment = unit in self.fragment_ids
        prototype = (
            f'extern "C" u64 shade_{unit}(u64 seed)'
            if is_fragment
            else f"u64 visit_{unit}(u64 seed)"
        )
        self.header.append(prototype + ";")
        self.sections[unit].append(f"{prototype} {{ {body} return h; }}")
        if unit == "host":
            self.sections[unit].append(
                f'extern "C" void run{self.seed}(u64 *io) {{ io += get_global_id(0); *io = visit_host(*io); }}'
            )
