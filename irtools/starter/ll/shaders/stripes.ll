define void @shade(float %u, float %v, ptr %rgb) {
  %diagonal = fadd float %u, %v
  %scaled = fmul float %diagonal, 6.0
  %stripe_index = fptosi float %scaled to i32
  %is_odd = trunc i32 %stripe_index to i1
  %colour = select i1 %is_odd, <3 x float> <float 1.0, float 0.5, float 0.0>, <3 x float> zeroinitializer
  store <3 x float> %colour, ptr %rgb, align 4
  ret void
}
