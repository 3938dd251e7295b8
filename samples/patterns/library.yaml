name: patterns
host: host.ll
fragments: shaders/*.ll
targets: [spirv, cuda]
