name: patterns
host: ../patterns/host.ll
fragments: ../patterns/shaders/*.ll
targets: [spirv]
