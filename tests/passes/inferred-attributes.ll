; RUN: --passes protect-slots,optimise
; Attributes inferred from the slot's default body must not be used to optimise the caller.
define void @asl_shade0_(ptr writeonly captures(none) %p) memory(none) {
  ret void
}

; CHECK: define {{.*}}@caller(
; CHECK: call void @asl_shade0_(
; CHECK-NEXT: load i32
define i32 @caller() {
  %x = alloca i32
  store i32 1, ptr %x
  call void @asl_shade0_(ptr writeonly %x) memory(none)
  %y = load i32, ptr %x
  ret i32 %y
}
