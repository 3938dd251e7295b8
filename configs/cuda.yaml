backend: cuda
arch: sm_75
local_memory: 49152
