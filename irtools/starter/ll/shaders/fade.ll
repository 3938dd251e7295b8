define void @shade(float %u, float %v, ptr %rgb) {
  %partial_colour = insertelement <3 x float> <float 0.0, float 0.0, float 0.25>, float %u, i32 0
  %colour = insertelement <3 x float> %partial_colour, float %v, i32 1
  store <3 x float> %colour, ptr %rgb, align 4
  ret void
}
