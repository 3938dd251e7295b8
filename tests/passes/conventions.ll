; RUN: --passes builtins
; A call whose calling convention differs from its callee's would become `unreachable`.
target triple = "spir64"
declare spir_func void @_Z7barrierj(i32)

; CHECK: define void @f()
; CHECK-NEXT: call void @builtin.barrier.i32(i32 1)
define spir_func void @f() {
  call void @_Z7barrierj(i32 1)
  ret void
}

; CHECK: declare void @builtin.barrier.i32(i32) #[[GROUP:[0-9]+]]
; CHECK: attributes #[[GROUP]] = { nounwind convergent }
