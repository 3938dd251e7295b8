"""The subset of SPIR-V that units use. A test compares each number with Khronos' grammar."""

from enum import IntEnum
from functools import cache


def _number_names(start: int, names: str) -> dict[str, int]:
    """Number the words in `names` consecutively from `start`. `_` skips a number."""
    return {name: number for number, name in enumerate(names.split(), start) if name != "_"}


# Opcodes by operand format: `r` is the result, `i` another id, `l` a literal word, and `s` a
# string. What follows `*` repeats.
_OPCODES_BY_FORMAT: dict[str, dict[str, int]] = {
    "": {"FunctionEnd": 56, "Return": 253, "Unreachable": 255},
    "*l": {"MemoryModel": 14, "Capability": 17},
    "ll": {"Source": 3},
    "i*l": {"Name": 5, "ExecutionMode": 16, "Decorate": 71},
    "r*l": {"ExtInstImport": 11, "TypeSampler": 26, "Label": 248}
    | _number_names(19, "TypeVoid TypeBool TypeInt TypeFloat"),
    "ri*l": {"TypeVector": 23, "TypeImage": 25},
    "r*i": {"TypeSampledImage": 27, "TypeArray": 28, "TypeStruct": 30, "TypeFunction": 33},
    "rli": {"TypePointer": 32},
    "lis*i": {"EntryPoint": 15},
    "ir*l": {"Constant": 43, "ConstantSampler": 45},
    "irl*i": {"SpecConstantOp": 52, "Function": 54, "Variable": 59},
    "iril*i": {"ExtInst": 12},
    "iri*l": {"Load": 61, "CompositeExtract": 81},
    "ii*l": {"Store": 62},
    "irii*l": {"CompositeInsert": 82},
    "iriil*i": {"ImageSampleExplicitLod": 88, "ImageRead": 98},
    "iiil*i": {"ImageWrite": 99},
    "iii*l": {"BranchConditional": 250},
    "ii*li": {"Switch": 251},
    "*i": {"ControlBarrier": 224, "MemoryBarrier": 225, "Branch": 249, "ReturnValue": 254},
    "ir*i": {"SpecConstantComposite": 51, "FunctionParameter": 55, "FunctionCall": 57, "Phi": 245}
    | {"PtrAccessChain": 67, "InBoundsPtrAccessChain": 70, "CompositeConstruct": 80}
    | {"SampledImage": 86}
    | _number_names(41, "ConstantTrue ConstantFalse _ ConstantComposite _ ConstantNull")
    | _number_names(101, "ImageQueryFormat ImageQueryOrder ImageQuerySizeLod ImageQuerySize")
    | _number_names(
        109,
        """ConvertFToU ConvertFToS ConvertSToF ConvertUToF UConvert SConvert FConvert _
        ConvertPtrToU _ _ ConvertUToPtr PtrCastToGeneric GenericCastToPtr _ Bitcast _ _ FNegate
        IAdd FAdd ISub FSub IMul FMul UDiv SDiv FDiv UMod SRem""",
    )
    | _number_names(
        162,
        """Ordered Unordered _ LogicalNotEqual LogicalOr LogicalAnd _ Select IEqual INotEqual
        UGreaterThan SGreaterThan UGreaterThanEqual SGreaterThanEqual ULessThan SLessThan
        ULessThanEqual SLessThanEqual FOrdEqual FUnordEqual FOrdNotEqual FUnordNotEqual
        FOrdLessThan FUnordLessThan FOrdGreaterThan FUnordGreaterThan FOrdLessThanEqual
        FUnordLessThanEqual FOrdGreaterThanEqual FUnordGreaterThanEqual _ _ ShiftRightLogical
        ShiftRightArithmetic ShiftLeftLogical BitwiseOr BitwiseXor BitwiseAnd""",
    )
    | _number_names(
        229,
        """AtomicExchange AtomicCompareExchange _ _ _ AtomicIAdd AtomicISub AtomicSMin AtomicUMin
        AtomicSMax AtomicUMax AtomicAnd AtomicOr AtomicXor""",
    ),
}
OPCODES = {
    name: opcode for opcodes in _OPCODES_BY_FORMAT.values() for name, opcode in opcodes.items()
}
OPERAND_FORMATS = {
    opcode: operand_format
    for operand_format, opcodes in _OPCODES_BY_FORMAT.items()
    for opcode in opcodes.values()
}

OPENCL_STD = (
    _number_names(
        0,
        """acos acosh acospi asin asinh asinpi atan atan2 atanh atanpi atan2pi cbrt ceil copysign
        cos cosh cospi erfc erf exp exp2 exp10 expm1 fabs fdim floor fma fmax fmin fmod _ _ hypot
        ilogb ldexp lgamma _ log log2 log10 log1p logb _ _ _ _ _ nextafter pow pown powr remainder
        _ rint rootn round rsqrt sin _ sinh sinpi sqrt tan tanh tanpi tgamma trunc""",
    )
    | _number_names(
        81,
        """native_cos _ native_exp native_exp2 native_exp10 native_log native_log2 native_log10
        native_powr _ native_rsqrt native_sin native_sqrt native_tan""",
    )
    | {"clz": 151, "popcount": 166, "printf": 184}
)


class Capability(IntEnum):
    Addresses = 4
    Linkage = 5
    Kernel = 6
    Vector16 = 7
    Float64 = 10
    Int64 = 11
    Int64Atomics = 12
    ImageBasic = 13
    ImageReadWrite = 14
    LiteralSampler = 20
    Int16 = 22
    GenericPointer = 38
    Int8 = 39
    Sampled1D = 43
    SampledBuffer = 46


class StorageClass(IntEnum):
    UniformConstant = 0
    Input = 1
    Workgroup = 4
    CrossWorkgroup = 5
    Function = 7
    Generic = 8


class Decoration(IntEnum):
    BuiltIn = 11
    Constant = 22
    FuncParamAttr = 38
    LinkageAttributes = 41
    Alignment = 44


class BuiltIn(IntEnum):
    NumWorkgroups = 24
    WorkgroupSize = 25
    WorkgroupId = 26
    LocalInvocationId = 27
    GlobalInvocationId = 28
    WorkDim = 30
    GlobalSize = 31
    GlobalOffset = 33


class ExecutionMode(IntEnum):
    LocalSize = 17
    ContractionOff = 31


class LinkageType(IntEnum):
    Export = 0
    Import = 1


class FunctionParameterAttribute(IntEnum):
    ByVal = 2
    NoAlias = 4


@cache
def get_id_mask(first_word: int) -> bytes:
    """Return 1 for each word of an instruction that is an id. No string may precede an id."""
    fixed_kinds, _, repeated_kinds = OPERAND_FORMATS[first_word & 0xFFFF].partition("*")
    word_count = first_word >> 16
    word_kinds = "l" + fixed_kinds + (repeated_kinds or "l") * word_count
    return bytes([kind in "ri" for kind in word_kinds[:word_count]])
