"""A seeded generator of well-defined C programs.

Each is `unsigned long long shade(unsigned long long seed)`, and returns a hash of all its state.
Expressions have no side effects, signed arithmetic goes through unsigned types, divisors and shift
counts are guarded, loops are bounded, and floats stay finite, so the hash is compiler-independent.
"""

import random

PRELUDE = """
typedef signed char i8; typedef unsigned char u8; typedef short i16; typedef unsigned short u16;
typedef int i32; typedef unsigned u32; typedef long long i64; typedef unsigned long long u64;
#ifdef __SIZEOF_INT128__
typedef __int128 i128; typedef unsigned __int128 u128;
#else
typedef _BitInt(128) i128; typedef unsigned _BitInt(128) u128;
#endif
static u64 mix(u64 h, u64 v) { h = (h ^ v) * 0x9E3779B97F4A7C15ULL; return h ^ h >> 29; }
static float tame(float x) { return x > -1e6f && x < 1e6f && !(x > -1e-6f && x < 1e-6f) ? x : 0.25f; }
static double tamed(double x) { return x > -1e9 && x < 1e9 && !(x > -1e-9 && x < 1e-9) ? x : 0.5; }
static u32 bits(float x) { union { float f; u32 u; } v = {x}; return v.u; }
static u64 bitsd(double x) { u64 u; __builtin_memcpy(&u, &x, 8); return u; }
"""
INTEGER_TYPES = ["i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64"]
FLOAT_TYPES = ["float", "double"]


def get_bit_width(type):
    return int(type[1:])


def get_arithmetic_type(type):
    return f"u{max(get_bit_width(type), 32)}"


class Program:
    """`first_name` offsets the numbers in identifiers. `wide` allows 128-bit integer types."""

    def __init__(self, seed, first_name=0, wide=True):
        self.rng = random.Random(seed)
        self.integer_types = INTEGER_TYPES
        if self.rng.random() < 0.3 and wide:
            self.integer_types = [*INTEGER_TYPES, "i128", "u128"]
        self.top_level_lines, self.structs, self.tables, self.functions = [], {}, [], []
        self.name_counter = first_name
        for _ in range(self.rng.randint(1, 3)):
            self.add_struct()
        for _ in range(self.rng.randint(1, 3)):
            self.add_table()
        for _ in range(self.rng.randint(1, 3)):
            self.add_function()
        self.add_entry_point()

    def __str__(self):
        return PRELUDE + "\n".join(self.top_level_lines) + "\n"

    def make_name(self, prefix):
        self.name_counter += 1
        return f"{prefix}{self.name_counter}"

    def choose_item(self, items):
        return self.rng.choice(list(items))

    def choose_scalar_type(self):
        return self.choose_item(self.integer_types + FLOAT_TYPES)

    def generate_constant(self, type):
        if type in FLOAT_TYPES:
            suffix = "f" if type == "float" else ""
            return f"{self.rng.uniform(-9, 9):.4f}{suffix}"
        bit_width = min(get_bit_width(type), 64)
        boundary_values = [
            0,
            1,
            2,
            3,
            7,
            255,
            (1 << bit_width) - 1,
            1 << bit_width - 1,
            (1 << bit_width - 1) - 1,
        ]
        value = (
            self.choose_item(boundary_values)
            if self.rng.random() < 0.5
            else self.rng.getrandbits(bit_width)
        )
        if get_bit_width(type) == 128 and self.rng.random() < 0.5:
            return f"({type})((u128){self.rng.getrandbits(64)}ULL << 64 | {value}ULL)"
        return f"({type}){value}ULL"

    def add_struct(self):
        """Define a struct, and record its scalar members as (path, type, is_addressable)."""
        name, members, leaves = self.make_name("S"), [], []
        is_packed = self.rng.random() < 0.15
        for _ in range(self.rng.randint(1, 5)):
            field, sample_value = self.make_name("f"), self.rng.random()
            if sample_value < 0.3:
                type = self.choose_item(["i32", "u32", "u64", "i64", "u8"])
                members.append(f"{type} {field} : {self.rng.randint(2, get_bit_width(type))};")
                leaves.append((f".{field}", type, False))
            elif sample_value < 0.45:
                type, count = self.choose_item([*INTEGER_TYPES, "float"]), self.rng.randint(1, 3)
                members.append(f"{type} {field}[{count}];")
                leaves += [(f".{field}[{index}]", type, not is_packed) for index in range(count)]
            elif sample_value < 0.55:
                members.append(f"union {{ u32 word; u16 halves[2]; u8 bytes[4]; }} {field};")
                views = [(".word", "u32"), (".halves[1]", "u16"), (".bytes[2]", "u8")]
                leaves += [(f".{field}{path}", type, False) for path, type in views]
            elif sample_value < 0.65 and self.structs and not is_packed:
                nested_struct = self.choose_item(self.structs)
                members.append(f"{nested_struct} {field};")
                leaves += [
                    (f".{field}{path}", *rest) for path, *rest in self.structs[nested_struct]
                ]
            else:
                type = self.choose_item(INTEGER_TYPES + FLOAT_TYPES)
                members.append(f"{type} {field};")
                leaves.append((f".{field}", type, not is_packed))
        attribute = "__attribute__((packed))" if is_packed else ""
        self.top_level_lines.append(f"typedef struct {attribute} {{ {' '.join(members)} }} {name};")
        self.structs[name] = leaves

    def add_table(self):
        name, type, count = self.make_name("t"), self.choose_scalar_type(), self.rng.randint(2, 9)
        values = ", ".join(self.generate_constant(type) for _ in range(count))
        self.top_level_lines.append(f"static const {type} {name}[{count}] = {{{values}}};")
        self.tables.append((name, type, count))
        if self.rng.random() < 0.4:
            entries = ", ".join(f"{name} + {self.rng.randrange(count)}" for _ in range(3))
            self.top_level_lines.append(f"static const {type} *const {name}_at[3] = {{{entries}}};")
            self.tables.append((f"*{name}_at", type, 3))

    def generate_leaf(self, type):
        sample_value = self.rng.random()
        if sample_value < 0.15 or not self.readable_lvalues:
            return self.generate_constant(type)
        if sample_value < 0.3:
            table, source_type, count = self.choose_item(self.tables)
            return self.generate_conversion(
                f"({table}[{self.generate_leaf('u32')} % {count}])", source_type, type
            )
        lvalue, source_type = self.choose_item(self.readable_lvalues)
        return self.generate_conversion(f"({source_type}){lvalue}", source_type, type)

    def generate_conversion(self, text, source_type, type):
        if source_type in FLOAT_TYPES and type not in FLOAT_TYPES:
            return f"({type})({'i128' if get_bit_width(type) == 128 else 'i64'}){text}"
        if type in FLOAT_TYPES and source_type != type:
            clamp_function = "tame" if type == "float" else "tamed"
            operand = f"({text} >> 2)" if source_type == "u128" else text
            return f"{clamp_function}(({type}){operand})"
        return f"({type}){text}"

    def generate_condition(self, depth):
        type, relation = (
            self.choose_scalar_type(),
            self.choose_item(["<", "<=", "==", "!=", ">", ">="]),
        )
        comparison = f"({self.generate_expression(type, depth - 1)} {relation} {self.generate_expression(type, depth - 1)})"
        if self.rng.random() < 0.2:
            return f"({comparison} {self.choose_item(['&&', '||', '^'])} {self.generate_condition(depth - 1)})"
        return comparison

    def generate_expression(self, type, depth=3):
        sample_value = self.rng.random()
        if depth <= 0 or sample_value < 0.1:
            return self.generate_leaf(type)
        left, right = (
            self.generate_expression(type, depth - 1),
            self.generate_expression(type, depth - 1),
        )
        if sample_value < 0.2:
            return f"({type})({self.generate_condition(depth - 1)} ? {left} : {right})"
        if sample_value < 0.3:
            source_type = self.choose_scalar_type()
            return self.generate_conversion(
                self.generate_expression(source_type, depth - 1), source_type, type
            )
        return (
            self.generate_float_operation(type, left, right)
            if type in FLOAT_TYPES
            else self.generate_integer_operation(type, left, right)
        )

    def generate_float_operation(self, type, left, right):
        clamp_function, suffix = ("tame", "f") if type == "float" else ("tamed", "")
        candidates = [
            f"{left} + {right}",
            f"{left} - {right}",
            f"{left} * {right}",
            f"{left} / {clamp_function}({right})",
            f"-({left})",
        ]
        candidates += [
            f"__builtin_{name}{suffix}({left})" for name in ("fabs", "floor", "trunc", "ceil")
        ]
        candidates += [
            f"__builtin_{name}{suffix}({clamp_function}({left}), {clamp_function}({right}))"
            for name in ("fmin", "copysign")
        ]
        return f"{clamp_function}({self.choose_item(candidates)})"

    def generate_integer_operation(self, type, left, right):
        unsigned_type, bit_width = get_arithmetic_type(type), get_bit_width(type)
        unsigned_left, shift_count = (
            f"({unsigned_type}){left}",
            f"((u32){self.generate_leaf('u32')} % {bit_width})",
        )
        divisor = (
            f"(({type})(({unsigned_type}){right} & ~({unsigned_type})2) | 4)"  # neither 0 nor -1
        )
        candidates = [
            f"{unsigned_left} {operator} ({unsigned_type}){right}" for operator in "++--**&|^"
        ]
        candidates += [
            f"{left} / {divisor}",
            f"{left} % {divisor}",
            f"{unsigned_left} << {shift_count}",
            f"{left} >> {shift_count}",
        ]
        candidates += [
            f"~{unsigned_left}",
            f"!{left}",
            f"{left} >> {self.rng.randrange(bit_width)}",
            f"{left} / 7",
        ]
        candidates += [
            f"{unsigned_left} << {self.rng.randrange(bit_width)}",
            f"{left} < {right} ? {left} : {right}",
        ]
        candidates += [
            f"(u{bit_width}){left} >> 3 | ({unsigned_type})(u{bit_width}){left} << {bit_width - 3}"
        ]
        candidates += [
            f"__builtin_{name}ll((u64){left} | 16)" for name in ("popcount", "clz", "ctz")
        ]
        candidates += [f"__builtin_bswap{self.choose_item([16, 32, 64])}({left})"]
        if bit_width <= 64:
            operation = self.choose_item(["add", "sub", "mul"])
            candidates += [
                f"({{ {type} r; int o = __builtin_{operation}_overflow({left}, {right}, &r); ({unsigned_type})r + o; }})"
            ] * 2
        return f"({type})({self.choose_item(candidates)})"

    def declare_variable(self, name, type, *, is_writable=True):
        lvalues = [
            (name + path, *rest) for path, *rest in self.structs.get(type, [("", type, True)])
        ]
        self.readable_lvalues += [(lvalue, leaf_type) for lvalue, leaf_type, _ in lvalues]
        if is_writable:
            self.writable_lvalues += [(lvalue, leaf_type) for lvalue, leaf_type, _ in lvalues]
            self.addressable_lvalues += [
                (lvalue, leaf_type)
                for lvalue, leaf_type, is_addressable in lvalues
                if is_addressable
            ]
            if type in self.structs:
                self.struct_variables.append((name, type))

    def generate_local(self, type):
        name = self.make_name("v")
        if type not in self.structs:
            text = f"{type} {name} = {self.generate_expression(type, 2)};"
        else:
            fields = "".join(
                f" {name}{path} = {self.generate_expression(leaf_type, 1)};"
                for path, leaf_type, _ in self.structs[type]
            )
            text = f"{type} {name}; __builtin_memset(&{name}, 0, sizeof {name});{fields}"
        self.declare_variable(name, type)
        return name, text

    def generate_block(self, depth):
        statements = [self.generate_statement(depth - 1) for _ in range(self.rng.randint(1, 3))]
        return "\n".join(["{", *statements, "}"])

    def generate_statement(self, depth):
        generators = [
            self.generate_assignment,
            self.generate_assignment,
            self.generate_call,
            self.generate_pointer_access,
            self.generate_array,
            self.generate_struct_copy,
        ]
        if depth > 0:
            generators += [
                self.generate_branch,
                self.generate_loop,
                self.generate_switch,
                self.generate_irreducible_loop,
                self.generate_summation,
            ]
        return self.choose_item(generators)(depth)

    def generate_assignment(self, depth):
        lvalue, type = self.choose_item(self.writable_lvalues)
        return f"{lvalue} = {self.generate_expression(type)};"

    def generate_struct_copy(self, depth):
        if not self.struct_variables:
            return self.generate_assignment(depth)
        name, type = self.choose_item(self.struct_variables)
        compatible_names = [
            other for other, candidate_type in self.struct_variables if candidate_type == type
        ]
        return f"{name} = {self.generate_condition(1)} ? {self.choose_item(compatible_names)} : {self.choose_item(compatible_names)};"

    def generate_call(self, depth):
        if not self.functions:
            return self.generate_assignment(depth)
        name, return_type, parameters = self.choose_item(self.functions)
        saved_scope = self.save_scope()
        setup, arguments, hash_updates = [], [], []
        for type in parameters:
            if type.endswith("*") or type in self.structs:
                local_name, text = self.generate_local(type.rstrip("*"))
                setup.append(text)
                arguments.append("&" + local_name if type.endswith("*") else local_name)
                hash_updates += [
                    self.generate_hash_update(lvalue, leaf_type)
                    for lvalue, leaf_type in self.readable_lvalues
                    if lvalue.startswith(local_name + ".") or lvalue == local_name
                ]
            else:
                arguments.append(self.generate_expression(type, 1))
        self.restore_scope(saved_scope)
        leaves = self.structs.get(return_type, [("", return_type, True)])
        hash_updates += [
            self.generate_hash_update("r" + path, leaf_type) for path, leaf_type, _ in leaves
        ]
        return f"{{ {' '.join(setup)} {return_type} r = {name}({', '.join(arguments)}); {' '.join(hash_updates)} }}"

    def generate_pointer_access(self, depth):
        lvalue, type = self.choose_item(self.addressable_lvalues)
        other = self.choose_item(
            p for p, candidate_type in self.addressable_lvalues if candidate_type == type
        )
        tables = [
            f"&{name}[{self.generate_leaf('u32')} % {count}]"
            for name, candidate_type, count in self.tables
            if candidate_type == type and name[0] != "*"
        ]
        pointer = self.make_name("p")
        if tables:
            return f"{{ const {type} *{pointer} = {self.generate_condition(1)} ? &{lvalue} : {self.choose_item(tables)}; {self.generate_hash_update('*' + pointer, type)} }}"
        declaration = f"{type} *{pointer}[2] = {{&{lvalue}, &{other}}};"
        return f"{{ {declaration} {type} w = {self.generate_expression(type, 2)}; *{pointer}[{self.generate_leaf('u32')} & 1] = w; }}"

    def generate_array(self, depth):
        type, count, name = self.choose_scalar_type(), self.rng.randint(2, 7), self.make_name("a")
        items = ", ".join(
            self.generate_expression(type, 1) for _ in range(self.rng.randint(1, count))
        )
        hash_loop = f"for ({type} *q = {name}; q != {name} + {count}; q++) {self.generate_hash_update('*q', type)}"
        return f"{{ {type} {name}[{count}] = {{{items}}}; {name}[{self.generate_leaf('u32')} % {count}] = {self.generate_expression(type, 1)}; {hash_loop} }}"

    def generate_branch(self, depth):
        return f"if {self.generate_condition(2)} {self.generate_block(depth)} else {self.generate_block(depth)}"

    def generate_loop(self, depth):
        counter, limit, saved_scope = (
            self.make_name("c"),
            f"{self.generate_leaf('u32')} % 5",
            self.save_scope(),
        )
        self.declare_variable(counter, "u32", is_writable=False)
        body = f"if {self.generate_condition(1)} {self.choose_item(['break', 'continue'])}; {self.generate_block(depth)}"
        self.restore_scope(saved_scope)
        return f"for (u32 {counter} = 0, n = {limit}; {counter} < n; {counter}++) {{ {body} }}"

    def generate_summation(self, depth):
        """Generate a loop that an optimiser replaces with a closed form in i33 or i65."""
        type = self.choose_item(["u32", "u64", "u16"])
        term = self.choose_item(["k", "k * k", "k * 3 + 1"])
        return f"{{ {type} s = 0; for ({get_arithmetic_type(type)} k = 0, n = {self.generate_leaf('u8')}; k < n; k++) s += {term}; h = mix(h, s); }}"

    def generate_switch(self, depth):
        type, mask = self.choose_item(INTEGER_TYPES), self.choose_item([3, 7, 15])
        cases = []
        for label in self.rng.sample(range(mask + 1), self.rng.randint(2, 4)):
            has_block = self.rng.random() < 0.6
            body = (
                self.generate_block(depth) if has_block else f"h += {self.generate_constant(type)};"
            )
            terminator = "break;" if self.rng.random() < 0.7 else ""
            cases.append(f"case {label}: {body} {terminator}")
        return f"switch ({self.generate_expression(type, 1)} & {mask}) {{ {' '.join(cases)} default: h++; }}"

    def generate_irreducible_loop(self, depth):
        first_label, second_label, counter = (
            self.make_name("L"),
            self.make_name("L"),
            self.make_name("fuel"),
        )
        return (
            f"{{ u32 {counter} = 3; if {self.generate_condition(1)} goto {second_label}; {first_label}: {self.generate_block(depth)} "
            f"{second_label}: {self.generate_block(depth)} if ({counter}-- && {self.generate_condition(1)}) goto {first_label}; }}"
        )

    def generate_hash_update(self, lvalue, type):
        if type in FLOAT_TYPES:
            return f"h = mix(h, {'bits' if type == 'float' else 'bitsd'}({lvalue}));"
        if get_bit_width(type) == 128:
            return f"h = mix(h, (u64){lvalue} ^ (u64)({lvalue} >> 64));"
        return f"h = mix(h, (u64){lvalue});"

    def save_scope(self):
        return [
            list(items)
            for items in (
                self.readable_lvalues,
                self.writable_lvalues,
                self.addressable_lvalues,
                self.struct_variables,
            )
        ]

    def restore_scope(self, saved_scope):
        (
            self.readable_lvalues,
            self.writable_lvalues,
            self.addressable_lvalues,
            self.struct_variables,
        ) = saved_scope

    def clear_scope(self):
        self.restore_scope([[], [], [], []])

    def generate_body(self, statement_count):
        self.declare_variable("h", "u64", is_writable=False)
        types = [
            self.choose_item(INTEGER_TYPES),
            *[self.choose_item([self.choose_scalar_type(), *self.structs]) for _ in range(2)],
        ]
        lines = [self.generate_local(type)[1] for type in types]
        lines += [self.generate_statement(2) for _ in range(statement_count)]
        return lines + [
            self.generate_hash_update(lvalue, leaf_type)
            for lvalue, leaf_type in self.writable_lvalues
        ]

    def add_function(self):
        self.clear_scope()
        name, return_type = (
            self.make_name("g"),
            self.choose_item([self.choose_scalar_type(), *self.structs]),
        )
        parameters = []
        for _ in range(self.rng.randint(1, 3)):
            type = self.choose_item([self.choose_scalar_type(), self.choose_item(self.structs)])
            parameters.append(type + "*" if self.rng.random() < 0.3 else type)
        for index, type in enumerate(parameters):
            self.declare_variable(
                f"(*x{index})" if type.endswith("*") else f"x{index}", type.rstrip("*")
            )
        lines = self.generate_body(self.rng.randint(1, 2))
        value, text = self.generate_local(return_type)
        parameter_list = ", ".join(f"{type} x{index}" for index, type in enumerate(parameters))
        attribute = "__attribute__((noinline)) " if self.rng.random() < 0.6 else ""
        self.top_level_lines += [
            f"static {attribute}{return_type} {name}({parameter_list}) {{ u64 h = 1;",
            *lines,
            text,
            f"return {value}; }}",
        ]
        self.functions.append((name, return_type, parameters))

    def add_entry_point(self):
        self.clear_scope()
        self.declare_variable("seed", "u64")
        lines = self.generate_body(self.rng.randint(2, 4))
        self.top_level_lines += [
            "u64 shade(u64 seed) { u64 h = mix(1, seed);",
            *lines,
            self.generate_call(0),
            "return h; }",
        ]
