; Concentric rings, with MSVC name mangling and the Windows calling convention.
target triple = "x86_64-pc-windows-msvc"

define void @"?shade@@YAXMMPEAM@Z"(float %u, float %v, ptr %rgb) {
  %x = fsub float %u, 0.5
  %y = fsub float %v, 0.5
  %xx = fmul float %x, %x
  %yy = fmul float %y, %y
  %radius_squared = fadd float %xx, %yy
  %radius = call float @sqrtf(float %radius_squared)
  %scaled_radius = fmul float %radius, 9.0
  %ring_index = call float @floorf(float %scaled_radius)
  %fraction = fsub float %scaled_radius, %ring_index
  %partial_colour = insertelement <3 x float> <float 0.0, float 0.0, float 0.375>, float %radius, i32 0
  %colour = insertelement <3 x float> %partial_colour, float %fraction, i32 1
  store <3 x float> %colour, ptr %rgb, align 4
  ret void
}

declare float @sqrtf(float)
declare float @floorf(float)
