backend: cpu
local_memory: 1048576
