; RUN: --target cuda --passes gather-printf,resolve-printf,legalise,printf
@format = constant [10 x i8] c"%hhd %zu\0A\00"
declare i32 @printf(ptr, ...)

; CHECK: c"%d %llu\0A\00"
; CHECK: %[[BUFFER:[0-9]+]] = alloca [2 x i64]
; CHECK: %[[SECOND:[0-9]+]] = getelementptr inbounds i8, ptr %[[BUFFER]], i64 8
; CHECK-NEXT: store i64 %size, ptr %[[SECOND]]
; CHECK-NEXT: call i32 @vprintf(ptr @{{.*}}, ptr %[[BUFFER]])
define void @f(i32 %n, i64 %size) {
  call i32 (ptr, ...) @printf(ptr @format, i32 %n, i64 %size)
  ret void
}
