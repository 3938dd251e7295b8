; A checkerboard whose two colours are loaded from a constant array.
target triple = "x86_64-pc-linux-gnu"

@colours = private constant [2 x [3 x float]] [
  [3 x float] [float 0.0625, float 0.125, float 0.25],
  [3 x float] [float 0.875, float 0.75, float 0.5]
]

define internal i32 @get_cell_index(float %x) {
  %scaled = fmul float %x, 8.0
  %index = fptosi float %scaled to i32
  ret i32 %index
}

define void @shade(float %u, float %v, ptr %rgb) {
  %column = call i32 @get_cell_index(float %u)
  %row = call i32 @get_cell_index(float %v)
  %sum = add i32 %column, %row
  %parity = and i32 %sum, 1
  %colour = getelementptr [3 x float], ptr @colours, i32 %parity
  call void @llvm.memcpy.p0.p0.i64(ptr align 4 %rgb, ptr align 4 %colour, i64 12, i1 false)
  ret void
}
