; RUN: --passes legalise
; CHECK: define i32 @f(i32 %[[X:[0-9]+]])
; CHECK-NEXT: %[[SUM:[0-9]+]] = add i32 %[[X]], 1
; CHECK-NEXT: %[[MASKED:[0-9]+]] = and i32 %[[SUM]], 16777215
; CHECK-NEXT: ret i32 %[[MASKED]]
define i24 @f(i24 %x) {
  %sum = add i24 %x, 1
  ret i24 %sum
}
