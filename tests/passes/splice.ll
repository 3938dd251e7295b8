; RUN: --passes splice --set slot=../../samples/splice/host.ll:0
; CHECK: define internal void @shade(ptr %grey, float %v)
; CHECK: define void @_Z11asl_shade0_ffRf(float %u, float %v, ptr %grey)
; CHECK-NEXT: call void @shade(ptr %grey, float %v)
define void @shade(ptr %grey, float %v) {
  store float %v, ptr %grey
  ret void
}
