; A host in LLVM 14 syntax, with typed pointers. Usage: irtools splice shaders host.ll -o out.ll
target triple = "spir64-unknown-unknown"

define spir_func void @_Z11asl_shade0_ffRf(float %u, float %v, float addrspace(4)* %grey) {
  store float 1.0, float addrspace(4)* %grey
  ret void
}
