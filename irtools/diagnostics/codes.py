"""Every diagnostic code, with the help that is shown unless an error supplies its own."""

DEFAULT_HELP = {
    "yaml": "check the indentation, and quote text that contains `: `, `#`, `*` or `{`",
    "setting": "`irtools schema library` and `irtools schema target` list the keys and their types",
    "file": "check the path, its permissions, and the free space on its disk",
    "target": "end the chain of `extends` at a built-in target, such as `spirv` or `cuda`",
    "invalid-ir": "correct the IR, or compile it again with LLVM 22 or older",
    "compile": "",  # the compiler's own notes are shown
    "missing-tool": "`irtools doctor` lists the missing tools, and how to install them",
    "bundle": "compile the host again, with an offload target",
    "no-slot": "name the fragment after a slot's id, or map the id to it under `fragments`",
    "empty-slot": "add a fragment with this id, or give the slot a default body",
    "ambiguous-slot": "give each slot a distinct name",
    "no-entry": "name the function like its slot, set `entry`, or make the other functions static",
    "slot-signature": "declare the slot's parameters in order, or use its parameter names",
    "optimised-host": (
        "compile the host with -O0, or with -O2 -Xclang -disable-llvm-passes, "
        "or mark the slots __attribute__((weak))"
    ),
    "kernel": "a kernel is a `void` function of the host that takes pointers, numbers and structs",
    "join": "docs/reductions.md shows a join function and a template",
    "printf": "docs/printf.md lists the supported conversions",
    "address-space": "use the address spaces of SPIR or NVPTX",
    "fp64": "use float arithmetic, or set `fp64: demote` in the target",
    "unsupported": "remove the construct; docs/limits.md lists what is not supported",
    "undefined": "define it in the same file, in the host, or in a file under `libraries`",
    "duplicate": "rename one of the definitions, or make it static",
    "link-signature": "make the declaration match the definition, and compile both for one ABI",
    "validation": "this is a bug in irtools: please report it with the library",
    "preview": "name the parameters under `preview`, as `coordinates` and `colour`",
    "pass": "correct the pass; docs/architecture.md shows an example",
    "changed": "run the build again",
    "interrupted": "",
    "crash": "this is a bug in LLVM or irtools: please report it with the file",
    "limit": "make the input smaller, or split it; docs/limits.md lists the limits",
}
