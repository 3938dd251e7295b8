; The Mandelbrot set, coloured by each point's escape iteration count.
target triple = "spir64-unknown-unknown"

define spir_func void @shade(float %u, float %v, ptr addrspace(4) %rgb) {
entry:
  %c.real = call float @llvm.fmuladd.f32(float %u, float 2.75, float -2.125)
  %c.imag = call float @llvm.fmuladd.f32(float %v, float 2.75, float -1.375)
  br label %loop
loop:
  %x = phi float [ 0.0, %entry ], [ %next.x, %loop ]
  %y = phi float [ 0.0, %entry ], [ %next.y, %loop ]
  %count = phi i32 [ 0, %entry ], [ %next.count, %loop ]
  %xx = fmul float %x, %x
  %yy = fmul float %y, %y
  %difference = fsub float %xx, %yy
  %next.x = fadd float %difference, %c.real
  %x_doubled = fadd float %x, %x
  %next.y = call float @llvm.fmuladd.f32(float %x_doubled, float %y, float %c.imag)
  %next.count = add i32 %count, 1
  %magnitude_squared = fadd float %xx, %yy
  %is_bounded = fcmp olt float %magnitude_squared, 4.0
  %is_below_limit = icmp ult i32 %next.count, 32
  %can_continue = and i1 %is_bounded, %is_below_limit
  br i1 %can_continue, label %loop, label %exit
exit:
  %iteration_count = urem i32 %next.count, 32
  %intensity = uitofp i32 %iteration_count to float
  %splat.insert = insertelement <3 x float> poison, float %intensity, i32 0
  %splat = shufflevector <3 x float> %splat.insert, <3 x float> poison, <3 x i32> zeroinitializer
  %colour = fmul <3 x float> %splat, <float 0.0625, float 0.015625, float 0.0078125>
  store <3 x float> %colour, ptr addrspace(4) %rgb, align 4
  ret void
}
