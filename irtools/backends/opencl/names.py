"""The identifiers that OpenCL C, its drivers and the generated prelude reserve at file scope.

A driver may compile the source as any version up to 3.0, so the patterns cover all versions and
vendor extensions.
"""

import re

from irtools.ir.model import Function
from irtools.passes.builtins import opencl

_WIDTH = "(2|3|4|8|16)"
_KEYWORDS = """
    auto break case const continue default do else enum extern for goto if inline register restrict
    return signed sizeof static struct switch typedef union unsigned void volatile while asm typeof
    kernel global local constant private generic read_only write_only read_write uniform pipe
    vec_step true false complex imaginary main defined
"""
_TYPES = rf"""
    (u?(char|short|int|long)|float|double|half|bool|quad){_WIDTH}? (float|double){_WIDTH}x{_WIDTH}
    (size|ptrdiff|u?intptr|sampler|event|queue|ndrange|clk_event|reserve_id|kernel_enqueue_flags)_t
    image[123]d\w*_t clk_profiling_info memory_(order|scope)(_\w+)?
    atomic_(u?int|u?long|half|float|double|flag|size_t|ptrdiff_t|u?intptr_t)
"""
_MACROS = r"""
    __\w* _[A-Z]\w* (CL|CLK|FLT|DBL|HALF|FP|POCL|IRTOOLS)_\w+ (cl|cles|_cl)_\w+ kernel_exec
    (S?CHAR|SHRT|INT|LONG)_(MIN|MAX) U(CHAR|SHRT|INT|LONG)_MAX CHAR_BIT MAX_WORK_DIM
    M_(E|LOG2E|LOG10E|LN2|LN10|PI|PI_[24]|[12]_PI|2_SQRTPI|SQRT2|SQRT1_2)(_[FH])?
    NULL MAXFLOAT HUGE_VALF? INFINITY NAN ATOMIC_(VAR|FLAG)_INIT CLINKAGE
"""
# The builtins that irtools implements are matched by `find_expansion` instead.
_FUNCTIONS = rf"""
    printf as_(u?(char|short|int|long)|float|double|half){_WIDTH}? as_(size|ptrdiff|u?intptr)_t
    (read|write)_image(f|h|i|ui) get_image_\w+ (read|write)_pipe to_(global|local|private)
    (reserve|commit)_(read|write)_pipe get_pipe_(num|max)_packets is_valid_(reserve_id|event)
    (sub|work)_group_\w+ get_(max_|enqueued_)?(num_)?sub_group\w* get_fence get_default_queue
    get_(global|local|group|enqueued_local)_(id|size|offset|linear_id) get_num_groups get_work_dim
    (read_|write_)?mem_fence barrier async_work_group_(strided_)?copy wait_group_events prefetch
    atomic_(init|load|store|exchange|work_item_fence|(fetch|flag|compare_exchange)_\w+)(_explicit)?
    enqueue_(kernel|marker) get_kernel_\w+ ndrange_[123]D (retain|release|create_user)_event
    set_user_event_status capture_event_profiling_info ctz bit_reverse bitfield_(insert|extract_\w+)
    dot_(acc_sat|4x8packed)\w* intel_(sub_group|convert)_\w+ clock_read_\w+
    amd_(bf[em]|(bit|byte)align|lerp|(max|median|min)3|m?q?sad(4|d|hi|w)?|pack|unpack[0-3])
"""
_PRELUDE = r"""
    SCALAR_LOOP any_(u(char|short|int|long)|float|double|bool) struct_\d+_\w+
    generic_(volatile_)?(load|store)_\w+
"""
RESERVED_NAME = re.compile("|".join((_KEYWORDS + _TYPES + _MACROS + _FUNCTIONS + _PRELUDE).split()))


def is_reserved(function: Function) -> bool:
    return bool(
        RESERVED_NAME.fullmatch(function.name) or opencl.find_expansion(function.name, function)
    )
