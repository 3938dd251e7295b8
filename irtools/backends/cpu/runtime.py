"""The launcher in a `cpu` library: runs the work-items of an NDRange sequentially.

If the library has barriers, the work-items of a group are coroutines that yield at each barrier.
"""

from irtools.support.identifiers import make_identifier

STATE_SYMBOL, BARRIER_SYMBOL = "irtools.work_item", "irtools.barrier"
# The work-item state has one row for each of these functions, with one i64 per dimension.
STATE_FIELDS = (
    "get_global_id",
    "get_local_id",
    "get_group_id",
    "get_global_size",
    "get_local_size",
    "get_num_groups",
    "get_global_offset",
    "get_work_dim",
)
_STACK_SIZE, _CONTEXT_SIZE = 1 << 20, 1 << 13  # glibc's ucontext_t is at most 4560 bytes

_LAUNCHER_IR = """
@irtools.work_item = global [24 x i64] zeroinitializer

define internal ptr @field(i64 %row, i64 %axis) {
  %at = getelementptr [3 x i64], ptr @irtools.work_item, i64 %row, i64 %axis
  ret ptr %at
}

; Converts the linear index %number to three coordinates in %row, using the extents in row %sizes.
define internal void @spread(i64 %number, i64 %row, i64 %sizes) {
entry:
  br label %axis
axis:
  %n = phi i64 [ 0, %entry ], [ %next, %axis ]
  %rest = phi i64 [ %number, %entry ], [ %above, %axis ]
  %size.at = call ptr @field(i64 %sizes, i64 %n)
  %size = load i64, ptr %size.at
  %digit = urem i64 %rest, %size
  %above = udiv i64 %rest, %size
  %at = call ptr @field(i64 %row, i64 %n)
  store i64 %digit, ptr %at
  %group.at = call ptr @field(i64 2, i64 %n)
  %group = load i64, ptr %group.at
  %start = mul i64 %group, %size
  %global = add i64 %start, %digit
  %global.at = call ptr @field(i64 0, i64 %n)
  store i64 %global, ptr %global.at
  %next = add i64 %n, 1
  %more = icmp ult i64 %next, 3
  br i1 %more, label %axis, label %done
done:
  ret void
}

define i32 @LAUNCH(ptr %kernel, ptr %arguments, i32 %dimensions, ptr %global, ptr %local) {
entry:
  %count = zext i32 %dimensions to i64
  %count.at = call ptr @field(i64 7, i64 0)
  store i64 %count, ptr %count.at
  br label %axis
axis:
  %n = phi i64 [ 0, %entry ], [ %next, %fits ]
  %items = phi i64 [ 1, %entry ], [ %all.items, %fits ]
  %groups = phi i64 [ 1, %entry ], [ %all.groups, %fits ]
  %given = icmp ult i64 %n, %count
  br i1 %given, label %read, label %check
read:
  %global.in = getelementptr i64, ptr %global, i64 %n
  %global.given = load i64, ptr %global.in
  %local.in = getelementptr i64, ptr %local, i64 %n
  %local.given = load i64, ptr %local.in
  %empty = icmp eq i64 %local.given, 0
  br i1 %empty, label %failed, label %check
check:
  %whole = phi i64 [ 1, %axis ], [ %global.given, %read ]
  %size = phi i64 [ 1, %axis ], [ %local.given, %read ]
  %left = urem i64 %whole, %size
  %uneven = icmp ne i64 %left, 0
  br i1 %uneven, label %failed, label %fits
fits:
  %number = udiv i64 %whole, %size
  %whole.at = call ptr @field(i64 3, i64 %n)
  store i64 %whole, ptr %whole.at
  %size.at = call ptr @field(i64 4, i64 %n)
  store i64 %size, ptr %size.at
  %number.at = call ptr @field(i64 5, i64 %n)
  store i64 %number, ptr %number.at
  %all.items = mul i64 %items, %size
  %all.groups = mul i64 %groups, %number
  %next = add i64 %n, 1
  %more = icmp ult i64 %next, 3
  br i1 %more, label %axis, label %test
test:
  %group = phi i64 [ 0, %fits ], [ %next.group, %run ]
  %remain = icmp ult i64 %group, %all.groups
  br i1 %remain, label %run, label %done
run:
  call void @spread(i64 %group, i64 2, i64 5)
  %ran = call i1 @group(ptr %kernel, ptr %arguments, i64 %all.items)
  %next.group = add i64 %group, 1
  br i1 %ran, label %test, label %failed
done:
  ret i32 0
failed:
  ret i32 1
}
"""
# Defines the runtime symbols for code that is called without the launcher.
STUB_RUNTIME_IR = """
@irtools.work_item = global [24 x i64] zeroinitializer
define void @irtools.barrier() {
  ret void
}
"""
_SEQUENTIAL_SCHEDULER_IR = """
define internal i1 @group(ptr %kernel, ptr %arguments, i64 %items) {
entry:
  br label %item
item:
  %n = phi i64 [ 0, %entry ], [ %next, %item ]
  call void @spread(i64 %n, i64 1, i64 4)
  call void %kernel(ptr %arguments)
  %next = add i64 %n, 1
  %more = icmp ult i64 %next, %items
  br i1 %more, label %item, label %done
done:
  ret i1 true
}
"""
# In a ucontext_t, uc_link is at offset 8, uc_stack.ss_sp at 16, and uc_stack.ss_size at 32.
_COROUTINE_SCHEDULER_IR = f"""
@scheduler = internal global [{_CONTEXT_SIZE} x i8] zeroinitializer, align 16
@current = internal global ptr null
@waiting = internal global i1 false

define void @irtools.barrier() {{
  store i1 true, ptr @waiting
  %context = load ptr, ptr @current
  call i32 @swapcontext(ptr %context, ptr @scheduler)
  ret void
}}

define internal i1 @group(ptr %kernel, ptr %arguments, i64 %items) {{
entry:
  %bytes = mul i64 %items, {_CONTEXT_SIZE + _STACK_SIZE}
  %memory = call ptr @malloc(i64 %bytes)
  %none = icmp eq ptr %memory, null
  br i1 %none, label %failed, label %make
make:
  %n = phi i64 [ 0, %entry ], [ %next, %make ]
  %new = getelementptr [{_CONTEXT_SIZE + _STACK_SIZE} x i8], ptr %memory, i64 %n
  call i32 @getcontext(ptr %new)
  %link = getelementptr i8, ptr %new, i64 8
  store ptr @scheduler, ptr %link
  %stack = getelementptr i8, ptr %new, i64 {_CONTEXT_SIZE}
  %stack.at = getelementptr i8, ptr %new, i64 16
  store ptr %stack, ptr %stack.at
  %size.at = getelementptr i8, ptr %new, i64 32
  store i64 {_STACK_SIZE}, ptr %size.at
  call void (ptr, ptr, i32, ...) @makecontext(ptr %new, ptr %kernel, i32 1, ptr %arguments)
  %next = add i64 %n, 1
  %more = icmp ult i64 %next, %items
  br i1 %more, label %make, label %round
round:
  %again = phi i1 [ true, %make ], [ %any, %resumed ]
  br i1 %again, label %item, label %done
item:
  %i = phi i64 [ 0, %round ], [ %following, %resumed ]
  %some = phi i1 [ false, %round ], [ %any, %resumed ]
  %context = getelementptr [{_CONTEXT_SIZE + _STACK_SIZE} x i8], ptr %memory, i64 %i
  %alive.at = getelementptr i8, ptr %context, i64 16
  %alive = load ptr, ptr %alive.at
  %ended = icmp eq ptr %alive, null
  store i1 false, ptr @waiting
  br i1 %ended, label %resumed, label %resume
resume:
  call void @spread(i64 %i, i64 1, i64 4)
  store ptr %context, ptr @current
  call i32 @swapcontext(ptr @scheduler, ptr %context)
  br label %resumed
resumed:
  %waits = load i1, ptr @waiting
  %still = select i1 %waits, ptr %alive, ptr null
  store ptr %still, ptr %alive.at
  %any = or i1 %some, %waits
  %following = add i64 %i, 1
  %others = icmp ult i64 %following, %items
  br i1 %others, label %item, label %round
done:
  call void @free(ptr %memory)
  ret i1 true
failed:
  ret i1 false
}}

declare ptr @malloc(i64)
declare void @free(ptr)
declare i32 @getcontext(ptr)
declare i32 @swapcontext(ptr, ptr)
declare void @makecontext(ptr, ptr, i32, ...)
"""


def get_launcher_name(library_name: str) -> str:
    return make_identifier(library_name) + "_launch"


def generate_runtime_ir(library_name: str, *, has_barriers: bool) -> str:
    scheduler_ir = _COROUTINE_SCHEDULER_IR if has_barriers else _SEQUENTIAL_SCHEDULER_IR
    return _LAUNCHER_IR.replace("LAUNCH", get_launcher_name(library_name)) + scheduler_ir
