Environment(tools=["irtools"]).ShaderLibrary("samples/patterns/library.yaml")
