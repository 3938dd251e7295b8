# For OpenCL devices without doubles, such as Apple's GPUs.
extends: opencl
fp64: demote
