; A host as LLVM 14 writes it, with typed pointers. Try: irtools splice shaders host.ll -o out.ll
target triple = "spir64-unknown-unknown"

; irtools splice replaced this:
;| define spir_func void @_Z11asl_shade0_ffRf(float %u, float %v, float addrspace(4)* %grey) {
;|   store float 1.0, float addrspace(4)* %grey
;|   ret void
;| }
define spir_func void @_Z11asl_shade0_ffRf(float %u, float %v, float addrspace(4)* %grey) convergent nounwind {
  %.cast0 = bitcast float addrspace(4)* %grey to i8 addrspace(4)*
  call spir_func void @irtools.0.slot(float %u, float %v, i8 addrspace(4)* %.cast0)
  ret void
}
define internal spir_func void @irtools.0.slot(float %u, float %v, i8 addrspace(4)* %grey) convergent nounwind {
  %1 = fmul float %v, %v
  %2 = bitcast i8 addrspace(4)* %grey to float addrspace(4)*
  store float %1, float addrspace(4)* %2, align 4
  ret void
}
; irtools splice: end
