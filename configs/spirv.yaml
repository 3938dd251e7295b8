backend: spirv
version: "1.2"
