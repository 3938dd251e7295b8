# yaml-language-server: $schema=.schemas/library.json
name: materials
host: host.SUFFIX
kernels: [render]
slots: "material_{id}"        # shaders/wood.c or wood.ll fills the slot material_wood
fragments: shaders/*.SUFFIX
targets: [spirv, cuda]        # other values: opencl, cpu, or the name of a file in configs/
