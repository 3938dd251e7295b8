; RUN: --passes join --set function=add --set size=4
; CHECK: @add.scratch = internal addrspace(3) global [256 x i8] undef, align 4
; CHECK: define internal void @add_inline(ptr addrspace(3) %into, ptr addrspace(3) %other)
; CHECK: define spir_kernel void @add_hetero(ptr addrspace(1) %items, i32 %count, ptr addrspace(1) %partials)
; CHECK: call void @add_inline(
define void @add(ptr %into, ptr %other) {
  %a = load i32, ptr %into
  %b = load i32, ptr %other
  %sum = add i32 %a, %b
  store i32 %sum, ptr %into
  ret void
}
