name: bounds
host: bounds.c
reductions:
  merge_bounds: {size: 24}
targets: [spirv, cuda, opencl]
