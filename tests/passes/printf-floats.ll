; RUN: --target spirv-fp32 --passes gather-printf,resolve-printf,legalise,doubles,printf
@format = private constant [4 x i8] c"%lf\00"
declare i32 @printf(ptr, ...)

; CHECK: addrspace(2) constant [3 x i8] c"%f\00"
; CHECK-NOT: double
; CHECK: call i32 (ptr addrspace(2), ...) @printf(ptr addrspace(2) @{{.*}}, float %x)
define void @f(float %x) {
  %wide = fpext float %x to double
  call i32 (ptr, ...) @printf(ptr @format, double %wide)
  ret void
}
