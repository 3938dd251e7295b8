name: materials
host: host.cl
slots: "material_{id}"
fragments: shaders/*.c
libraries: [lib/noise.c]
include: [lib]
defines: {OCTAVES: 5}
targets: [spirv, cuda, opencl]
