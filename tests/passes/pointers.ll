; RUN: --target spirv --passes kernels,pointers --set kernels=k
; CHECK: @table = internal addrspace(2) constant
@table = internal constant float 2.0

; CHECK-DAG: define internal float @read(ptr addrspace({{[12]}}) %p)
; CHECK-DAG: define internal float @read.{{global|constant}}(ptr addrspace({{[12]}}) %p)
; CHECK-DAG: define spir_kernel void @k(ptr addrspace(1)
define internal float @read(ptr %p) {
  %x = load float, ptr %p
  ret float %x
}

define void @k(ptr %io) {
  %a = call float @read(ptr %io)
  %b = call float @read(ptr @table)
  %sum = fadd float %a, %b
  store float %sum, ptr %io
  ret void
}
