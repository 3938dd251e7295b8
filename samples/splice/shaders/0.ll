; This fragment has fewer parameters than its slot, so its parameters bind by name.
target triple = "x86_64-pc-windows-msvc"

define void @"?shade@@YAXMAEAM@Z"(float %v, ptr %grey) {
  %square = fmul float %v, %v
  store float %square, ptr %grey
  ret void
}
