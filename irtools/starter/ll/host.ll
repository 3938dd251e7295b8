target triple = "spir64-unknown-unknown"

; The slots. To add a material, define a slot here, call it in @render, and create shaders/<name>.ll.
define void @material_fade(float %u, float %v, ptr %rgb) {
  ret void
}

define void @material_stripes(float %u, float %v, ptr %rgb) {
  ret void
}

declare i64 @get_global_id(i32)

; Render an image of 256 by 256 pixels, with one work-item per pixel.
define void @render(ptr %image, i32 %material) {
  %pixel_index = call i64 @get_global_id(i32 0)
  %column = urem i64 %pixel_index, 256
  %row = udiv i64 %pixel_index, 256
  %x = uitofp i64 %column to float
  %y = uitofp i64 %row to float
  %u = fdiv float %x, 256.0
  %v = fdiv float %y, 256.0
  %rgb = getelementptr [3 x float], ptr %image, i64 %pixel_index
  switch i32 %material, label %fade [i32 1, label %stripes]
fade:
  call void @material_fade(float %u, float %v, ptr %rgb)
  ret void
stripes:
  call void @material_stripes(float %u, float %v, ptr %rgb)
  ret void
}
