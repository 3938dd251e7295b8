# For SPIR-V devices without doubles, such as many of Intel's GPUs.
extends: spirv
fp64: demote
