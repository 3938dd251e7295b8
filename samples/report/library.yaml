name: report
host: report.c
kernels: [report]
targets: [spirv, cuda, opencl-fp32]
