"""How the parser handles each construct of LLVM 22 that the IR model does not represent.

A construct is honoured, or ignored because it cannot affect results, or rejected by name. Keywords,
calling conventions and operand bundles are closed lists: a name that is absent here is rejected.
"""


def _split_names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Attributes of functions. Those of a call site are assumptions or hints, and are all dropped: a
# `preallocated` call has an operand bundle too, which is rejected.
FUNCTION_ATTRIBUTES = _split_names(
    # Honoured. Every function is treated as convergent, which also covers `noduplicate`.
    "alwaysinline noinline convergent noduplicate null_pointer_is_valid "
    # Assumptions about the function. Dropping them only makes optimisation more conservative.
    "allockind allocsize memory mustprogress nocallback nocreateundeforpoison nodivergencesource "
    "nofree norecurse noreturn nosync nounwind speculatable vscale_range willreturn "
    # Optimisation hints. No call is treated as a library call after builtins are expanded.
    "builtin cold hot inlinehint minsize nobuiltin nomerge optdebug optforfuzzing optnone optsize "
    # Frames, unwinding and symbol binding on a CPU.
    "alignstack fn_ret_thunk_extern hybrid_patchable jumptable noimplicitfloat nonlazybind "
    "noredzone uwtable "
    # Hardening and instrumentation, which only detect undefined behaviour or collect profiles.
    "disable_sanitizer_instrumentation nocf_check noprofile nosanitize_bounds nosanitize_coverage "
    "safestack sanitize_address sanitize_alloc_token sanitize_hwaddress sanitize_memory "
    "sanitize_memtag sanitize_numerical_stability sanitize_realtime sanitize_realtime_blocking "
    "sanitize_thread sanitize_type shadowcallstack skipprofile speculative_load_hardening ssp "
    "sspreq sspstrong "
    # Relevant only to functions such as `fesetround` and `setjmp`, which are undefined symbols.
    "strictfp returns_twice "
    # Hints on the allocation of a coroutine frame. A coroutine itself is rejected.
    "coro_elide_safe coro_only_destroy_when_complete"
)

# Attributes of parameters, arguments and return values.
PARAMETER_ATTRIBUTES = _split_names(
    # Honoured.
    "align byref byval sret noalias dereferenceable "
    # Assumptions about the value. Dropping them only makes optimisation more conservative.
    "allocalign allocptr captures dead_on_return dead_on_unwind dereferenceable_or_null immarg "
    "initializes nocapture nofpclass nofree nonnull noundef range readnone readonly returned "
    "writable writeonly "
    # Register assignment. irtools compiles both sides of every call with one convention.
    "alignstack inreg nest noext signext swiftasync swifterror swiftself zeroext"
)

# LLVM ignores unrecognised string attributes. The recognised ones select a CPU, a frame layout
# or instrumentation, or permit inexact arithmetic, except for the following.
DENORMAL_ATTRIBUTES = ("denormal-fp-math-f32", "denormal-fp-math")  # honoured, in this precedence
NVVM_ATTRIBUTES = _split_names(
    # Honoured, as `reqd_work_group_size`.
    "nvvm.reqntid "
    # Upper bounds on a launch, from which ptxas derives a register budget.
    "nvvm.maxntid nvvm.minctasm nvvm.maxnreg nvvm.maxclusterrank"
)

# Keys of `!nvvm.annotations`. LLVM upgrades `kernel`, launch bounds and `align` to attributes.
NVVM_ANNOTATIONS = _split_names(
    "kernel align grid_constant "
    # These affect how the application accesses a variable or an image, not the kernel's results.
    "managed rdoimage wroimage rdwrimage"
)

CALLING_CONVENTIONS = _split_names(
    # Honoured: these define kernels.
    "spir_kernel ptx_kernel "
    # Register assignment. irtools compiles both sides of every call with one convention.
    "ccc spir_func ptx_device fastcc coldcc tailcc swiftcc swifttailcc cxx_fast_tlscc ghccc "
    "preserve_mostcc preserve_allcc preserve_nonecc intel_ocl_bicc win64cc x86_64_sysvcc "
    "x86_stdcallcc x86_fastcallcc x86_thiscallcc x86_vectorcallcc x86_regcallcc "
    "aarch64_vector_pcs aarch64_sve_vector_pcs"
)

# The other keywords of a function or a variable.
GLOBAL_KEYWORDS = _split_names(
    # Honoured. A thread-local variable is rejected if it survives optimisation.
    "align unnamed_addr local_unnamed_addr externally_initialized thread_local comdat "
    # Visibility between shared libraries. An artifact is one library.
    "dso_local dso_preemptable hidden protected dllimport dllexport "
    # Placement in an object file, except for STARTUP_SECTIONS.
    "section partition code_model "
    # Device code throws no exceptions.
    "personality "
    # Instrumentation.
    "no_sanitize_address no_sanitize_hwaddress sanitize_address_dyninit sanitize_memtag"
)

# Rejected: a loader calls the functions whose addresses are in these.
STARTUP_SECTIONS = (".init_array", ".preinit_array", ".ctors", ".CRT$X", "__DATA,__mod_init_func")

# With these, a linker keeps any one definition. `nodeduplicate` only groups sections.
COMDAT_ANY = _split_names("any exactmatch samesize")

OPERAND_BUNDLES = _split_names(
    # Assumptions, on `llvm.assume`.
    "align cold dereferenceable dereferenceable_or_null ignore nonnull noundef separate_storage "
    # Control-flow integrity checks, and the handler of an exception that is never thrown.
    "cfguardtarget kcfi funclet"
)

# LLVM lets a transformation drop any other attachment of an instruction or a symbol. The exceptions
# (`!type`, `!func_sanitize`, `!associated`, `!absolute_symbol`) serve sanitisers and ELF linkers.
# A kernel's other attachments are hints, upper bounds, or sizes of sub-groups, whose functions are
# undefined symbols.
# Of the named metadata, `!opencl.ocl.version` and `!opencl.kernels` are honoured, and
# `!nvvm.annotations` and `!spirv.ExecutionMode` are checked. The rest, module flags included, is
# debug information, the producer's identity, and options for a CPU's code generator and linker.
KERNEL_METADATA = ("reqd_work_group_size", "kernel_arg_")  # honoured, by prefix

# Modes of `!spirv.ExecutionMode`, by their numbers in SPIR-V.
SPIRV_EXECUTION_MODES = {
    17: "LocalSize",  # honoured, as `reqd_work_group_size`
    18: "LocalSizeHint",
    30: "VecTypeHint",
    31: "ContractionOff",  # only instructions with the `contract` flag are fused
    35: "SubgroupSize",  # sub-group functions are undefined symbols
}


def is_known_function_attribute(attribute: str) -> bool:
    if attribute[0] == '"':
        name = attribute.split('"')[1]
        return name in NVVM_ATTRIBUTES or not name.startswith("nvvm.")
    return attribute.partition("(")[0].partition("=")[0] in FUNCTION_ATTRIBUTES
