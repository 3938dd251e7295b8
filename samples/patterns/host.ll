; Render a square tile with the slot whose index is `tile`.
target triple = "spir64-unknown-unknown"

declare spir_func void @asl_shade0_(float, float, ptr)
declare spir_func void @asl_shade1_(float, float, ptr)
declare spir_func void @asl_shade2_(float, float, ptr)

; No fragment fills this slot, so it keeps its default body.
define spir_func void @asl_shade3_(float %u, float %v, ptr %rgb) {
  store <3 x float> <float 1.0, float 0.0, float 1.0>, ptr %rgb, align 4
  ret void
}

declare spir_func i64 @_Z13get_global_idj(i32)
declare spir_func i64 @_Z15get_global_sizej(i32)

define spir_kernel void @render(ptr addrspace(1) %image, i32 %tile) {
  %rgb = alloca [3 x float]
  %x = call spir_func i64 @_Z13get_global_idj(i32 0)
  %y = call spir_func i64 @_Z13get_global_idj(i32 1)
  %width = call spir_func i64 @_Z15get_global_sizej(i32 0)
  %width.float = uitofp i64 %width to float
  %x.float = uitofp i64 %x to float
  %y.float = uitofp i64 %y to float
  %u = fdiv float %x.float, %width.float
  %v = fdiv float %y.float, %width.float
  switch i32 %tile, label %default [i32 0, label %case0 i32 1, label %case1 i32 2, label %case2]
case0:
  call spir_func void @asl_shade0_(float %u, float %v, ptr %rgb)
  br label %exit
case1:
  call spir_func void @asl_shade1_(float %u, float %v, ptr %rgb)
  br label %exit
case2:
  call spir_func void @asl_shade2_(float %u, float %v, ptr %rgb)
  br label %exit
default:
  call spir_func void @asl_shade3_(float %u, float %v, ptr %rgb)
  br label %exit
exit:
  %row_offset = mul i64 %y, %width
  %index = add i64 %row_offset, %x
  %pixel = getelementptr [3 x float], ptr addrspace(1) %image, i64 %index
  call void @llvm.memcpy.p1.p0.i64(ptr addrspace(1) align 4 %pixel, ptr align 4 %rgb, i64 12, i1 false)
  ret void
}
