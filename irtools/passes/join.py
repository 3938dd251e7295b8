"""Generates a reduction kernel from a join function."""

import re
from dataclasses import dataclass
from functools import partial

from irtools.diagnostics import FUNCTION, Error
from irtools.ir.builder import Builder, replace_parameter, rewrite
from irtools.ir.data_layout import get_alloc_size, round_up
from irtools.ir.mangling import get_base_name
from irtools.ir.model import Function, Instruction, Module, Parameter
from irtools.ir.retype import strip_struct_names
from irtools.ir.text.parser import parse_into, parse_module
from irtools.ir.text.printer import print_module
from irtools.ir.types import I8, VOID, PointerType, get_array_type, get_pointer_type
from irtools.ir.values import Value, parse_scalar_constant
from irtools.passes import Pass
from irtools.passes.analysis.signatures import format_signature, get_abi_attributes
from irtools.passes.device import LOCAL
from irtools.passes.kernels import find_definition, mark_always_inline

_WORK_GROUP_SIZE = 64
_KERNEL_NAME = "kernel_join_name"
_JOIN_NAME = "__join_reduce_hetero"
_SCRATCH_NAME = "opencl_kernel_join_name_local_arr"

# A tree reduction that joins each range of items only with the range that follows it, so the
# operand order is preserved and no identity element is needed.
_DEFAULT_TEMPLATE = """
@{scratch} = internal addrspace(3) global [0 x i8] undef

define spir_kernel void @{kernel}(ptr addrspace(1) %items, i32 %count, ptr addrspace(1) %partials) convergent nounwind !reqd_work_group_size !0 {{
entry:
  %lane = call i64 @_Z12get_local_idj(i32 0)
  %group = call i64 @_Z12get_group_idj(i32 0)
  %first = mul i64 %group, {group}
  %index = add i64 %first, %lane
  %total = zext i32 %count to i64
  %mine = getelementptr [{size} x i8], ptr addrspace(3) @{scratch}, i64 %lane
  %present = icmp ult i64 %index, %total
  br i1 %present, label %fetch, label %round
fetch:
  %item = getelementptr [{size} x i8], ptr addrspace(1) %items, i64 %index
  call void @llvm.memcpy.p3.p1.i64(ptr addrspace(3) align {align} %mine, ptr addrspace(1) align {align} %item, i64 {size}, i1 false)
  br label %round
round:
  %stride = phi i64 [ 1, %entry ], [ 1, %fetch ], [ %span, %joined ]
  call void @_Z7barrierj(i32 1)
  %span = shl i64 %stride, 1
  %mask = sub i64 %span, 1
  %within = and i64 %lane, %mask
  %leads = icmp eq i64 %within, 0
  %partner = add i64 %index, %stride
  %paired = icmp ult i64 %partner, %total
  %joins = and i1 %leads, %paired
  br i1 %joins, label %join, label %joined
join:
  %other = getelementptr [{size} x i8], ptr addrspace(3) %mine, i64 %stride
  call void @{join}(ptr addrspace(3) %mine, ptr addrspace(3) %other)
  br label %joined
joined:
  %again = icmp ult i64 %span, {group}
  br i1 %again, label %round, label %finish
finish:
  %is.first = icmp eq i64 %lane, 0
  %writes = and i1 %is.first, %present
  br i1 %writes, label %write, label %done
write:
  %partial = getelementptr [{size} x i8], ptr addrspace(1) %partials, i64 %group
  call void @llvm.memcpy.p1.p3.i64(ptr addrspace(1) align {align} %partial, ptr addrspace(3) align {align} %mine, i64 {size}, i1 false)
  br label %done
done:
  ret void
}}

declare i64 @_Z12get_local_idj(i32)
declare i64 @_Z12get_group_idj(i32)
declare void @_Z7barrierj(i32)
declare void @{join}(ptr addrspace(3), ptr addrspace(3))
declare void @llvm.memcpy.p3.p1.i64(ptr addrspace(3), ptr addrspace(1), i64, i1)
declare void @llvm.memcpy.p1.p3.i64(ptr addrspace(1), ptr addrspace(3), i64, i1)

!0 = !{{i32 {group}, i32 1, i32 1}}
"""


@dataclass(frozen=True)
class Join(Pass):
    """For `void join(T *into, const T *other)`, add `<join>_inline` and the kernel `<join>_hetero`.

    `size` is the size of `T` in bytes. `template` is the text of a neutral module, or empty for
    the built-in kernel.

    Requires: `size` or the `dereferenceable` attribute of `into` specifies the size of `T`.
    Guarantees: the original function is unchanged, and the kernel reduces each work-group's items
    in local memory.
    """

    name = "join"
    function: str
    size: int = 0
    template: str = ""

    def apply(self, module: Module) -> None:
        join = find_definition(module, self.function, "join")
        pointer_parameters = [
            p
            for p in join.parameters
            if isinstance(p.type, PointerType) and not get_abi_attributes(p)
        ]
        if (
            join.return_type is not VOID
            or len(pointer_parameters) != 2
            or len(join.parameters) != 2
        ):
            message = (
                t"join function {FUNCTION} has the signature `{format_signature(join)}`, "
                t"but must have `void (T *into, const T *other)`"
            )
            raise Error("join", message, function=join.name)
        item_size = self._get_item_size(join)
        alignment = min(item_size & -item_size, 128)  # a type's alignment divides its size
        for name in (self.function + "_inline", self.function + "_hetero"):
            if name in module.symbols:
                raise Error(
                    "join",
                    f"the host already has a symbol `{name}`, which the join must generate",
                    function=name,
                    help=f"rename `{name}` in the host",
                )
        clone = module.add(join.clone(self.function + "_inline"))
        mark_always_inline(clone)
        for index, parameter in enumerate(clone.parameters):
            local_parameter = Parameter(get_pointer_type(LOCAL), parameter.name)
            cast_parameter = partial(Builder.addrspacecast, type=parameter.type)
            replace_parameter(module, clone, index, local_parameter, cast_parameter)
        template_text = self.template or _DEFAULT_TEMPLATE.format(
            size=item_size,
            align=min(alignment, 16),
            kernel=_KERNEL_NAME,
            join=_JOIN_NAME,
            scratch=_SCRATCH_NAME,
            group=_WORK_GROUP_SIZE,
        )
        template = parse_module(template_text)
        parse_into(module, self._instantiate_template(template, clone, item_size, alignment))

    def _get_item_size(self, join: Function) -> int:
        accumulator = join.parameters[0]
        matches = [re.fullmatch(r"dereferenceable\((\d+)\)", a) for a in accumulator.attributes]
        dereferenceable_bytes = max([int(match[1]) for match in matches if match], default=0)
        inferred_size = round_up(dereferenceable_bytes, accumulator.align or 1)
        if not self.size and not inferred_size:
            raise Error(
                "join",
                t"join function {FUNCTION} does not specify the size of its items",
                function=join.name,
                help=f"write `{self.function}: {{size: N}}`, where N is the item size in bytes",
            )
        if self.size and inferred_size and self.size != inferred_size:
            raise Error(
                "join",
                t"join function {FUNCTION} takes items of {inferred_size} bytes, "
                t"but `size` is {self.size}",
                function=join.name,
            )
        return self.size or inferred_size

    def _instantiate_template(
        self, template: Module, clone: Function, item_size: int, alignment: int
    ) -> str:
        """Return the text of `template`, changed to call `clone` on items of `item_size` bytes."""
        subject = f"the join template for `{self.function}`"
        kernels = [
            kernel for kernel in template.kernels if get_base_name(kernel.name) == _KERNEL_NAME
        ]
        if not kernels:
            raise Error("join", f"{subject} has no kernel `{_KERNEL_NAME}`")
        scratch = next((v for v in template.variables if _SCRATCH_NAME in v.name), None)
        if scratch is None:
            raise Error("join", f"{subject} has no variable `{_SCRATCH_NAME}`")
        for symbol in template.symbols.values():
            symbol.linkage = (
                "internal" if symbol.is_defined and symbol is not kernels[0] else "external"
            )
        template.rename(kernels[0], self.function + "_hetero")
        if scratch.address_space != LOCAL:
            raise Error("join", f"`{_SCRATCH_NAME}` in {subject} is not in local memory")
        scratch_size = max(_WORK_GROUP_SIZE * item_size, get_alloc_size(scratch.value_type))
        scratch.value_type = get_array_type(I8, scratch_size)
        scratch.initializer = parse_scalar_constant(scratch.value_type, "undef")
        scratch.linkage = "internal"
        scratch.align = max(alignment, scratch.align)
        template.rename(scratch, self.function + ".scratch")
        clone_declaration = template.declare_function(clone.name, VOID, clone.signature.parameters)

        def redirect_join_call(call: Instruction, builder: Builder) -> Value | None:
            if not call.callee or get_base_name(call.callee.name) != _JOIN_NAME:
                return None
            if len(call.arguments) != 2 or not all(
                isinstance(a.type, PointerType) for a in call.arguments
            ):
                raise Error("join", f"{subject} must call `{_JOIN_NAME}` with two pointers")
            return builder.call(
                clone_declaration,
                [builder.addrspacecast(a, get_pointer_type(LOCAL)) for a in call.arguments],
            )

        for function in template.definitions:
            rewrite(template, function, redirect_join_call)
        template.remove_dead_globals()
        strip_struct_names(template)
        template.name = template.triple = template.data_layout = ""
        return print_module(template)
