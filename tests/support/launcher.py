"""A subprocess that runs kernels, so that a driver crash fails one test and stdout is captured.

A launch is (kernel name, arguments, global size, local size). An argument is an array (a buffer),
a NumPy scalar or bytes (passed by value), an int (a local memory size in bytes), or
("image", array, is_writable).
"""

import ctypes
import os
import pickle
import sys
import threading
import traceback
import warnings
from functools import cache
from itertools import product

import numpy as np


@cache
def get_opencl_queue():
    import pyopencl as cl

    context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
    return context, cl.CommandQueue(context)


def run_opencl(path, launches, options=""):
    import pyopencl as cl

    warnings.simplefilter("ignore")
    (context, queue), flags = get_opencl_queue(), cl.mem_flags
    with open(path, "rb") as file:
        code = file.read()
    program = cl.Program(context, code if path.endswith(".spv") else code.decode())
    program.build(options, cache_dir=False)

    def create_device_argument(argument):
        if isinstance(argument, np.ndarray):
            return cl.Buffer(context, flags.COPY_HOST_PTR, hostbuf=argument)
        if isinstance(argument, tuple):
            return cl.image_from_array(context, argument[1], 4, "w" if argument[2] else "r")
        return cl.LocalMemory(argument) if isinstance(argument, int) else argument

    for name, arguments, global_size, local_size in launches:
        kernel, device_arguments = (
            cl.Kernel(program, name),
            list(map(create_device_argument, arguments)),
        )
        for index, value in enumerate(device_arguments):
            kernel.set_arg(index, value)
        cl.enqueue_nd_range_kernel(queue, kernel, global_size, local_size)
        for argument, value in zip(arguments, device_arguments, strict=True):
            if isinstance(argument, np.ndarray):
                cl.enqueue_copy(queue, argument, value)
            elif isinstance(argument, tuple):
                cl.enqueue_copy(queue, argument[1], value, origin=(0, 0), region=value.shape)
        queue.finish()


def run_cpu(path, launches):
    from irtools.native import Library

    library = Library(path)
    for name, arguments, global_size, local_size in launches:
        device_arguments = [np.zeros(a, np.uint8) if isinstance(a, int) else a for a in arguments]
        library.launch(name, global_size, *device_arguments, local_size=local_size)


def run_threads(path, launches):
    """Run a shared object linked with stand_ins.c, with one thread per work-item of a group."""
    library = ctypes.CDLL(path)
    for name, arguments, global_size, local_size in launches:
        values, offset = [], 0
        for argument in arguments:
            if isinstance(argument, int):  # an offset into dynamic shared memory
                argument, offset = np.uint64(offset), offset + argument
            if isinstance(argument, np.ndarray):
                argument = np.uint64(argument.ctypes.data)
            data = argument if isinstance(argument, bytes) else argument.tobytes()
            values.append(ctypes.create_string_buffer(data))
        argument_pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        entry, dim3 = getattr(library, name + "_entry"), ctypes.c_uint * 3
        global_size, block = (*global_size, 1, 1)[:3], (*(local_size or ()), 1, 1, 1)[:3]
        grid = [
            global_extent // local_extent
            for global_extent, local_extent in zip(global_size, block, strict=True)
        ]
        for group_id in product(*map(range, grid)):
            work_items = [
                (entry, argument_pointers, dim3(*item), dim3(*block), dim3(*group_id), dim3(*grid))
                for item in product(*map(range, block))
            ]
            library.start_group(len(work_items))
            threads = [
                threading.Thread(target=library.run_item, args=item) for item in work_items[1:]
            ]
            for thread in threads:
                thread.start()
            library.run_item(*work_items[0])
            for thread in threads:
                thread.join()


def run_cuda(path, launches):
    cuda = ctypes.CDLL("libcuda.so.1")

    def call_driver(name, *arguments):
        status = getattr(cuda, name)(*arguments)
        assert status == 0, f"{name} returned CUDA error {status}"

    context, module, function = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    call_driver("cuInit", 0)
    call_driver("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call_driver("cuCtxSetCurrent", context)
    call_driver("cuModuleLoad", ctypes.byref(module), path.encode())
    for name, arguments, global_size, local_size in launches:
        values, buffers, shared_memory_size = [], [], 0
        for argument in arguments:
            if isinstance(argument, np.ndarray):
                value, byte_count = ctypes.c_uint64(), ctypes.c_size_t(argument.nbytes)
                call_driver("cuMemAlloc_v2", ctypes.byref(value), byte_count)
                call_driver(
                    "cuMemcpyHtoD_v2", value, ctypes.c_void_p(argument.ctypes.data), byte_count
                )
                buffers.append((ctypes.c_void_p(argument.ctypes.data), value, byte_count))
            elif isinstance(argument, int):
                value, shared_memory_size = (
                    ctypes.c_uint64(shared_memory_size),
                    shared_memory_size + argument,
                )
            else:
                value = ctypes.create_string_buffer(
                    argument if isinstance(argument, bytes) else argument.tobytes()
                )
            values.append(value)
        block = (*(local_size or ()), 1, 1, 1)[:3]
        grid = [
            global_extent // local_extent
            for global_extent, local_extent in zip((*global_size, 1, 1), block, strict=False)
        ]
        argument_pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        call_driver("cuModuleGetFunction", ctypes.byref(function), module, name.encode())
        call_driver(
            "cuLaunchKernel",
            function,
            *grid,
            *block,
            shared_memory_size,
            None,
            argument_pointers,
            None,
        )
        call_driver("cuCtxSynchronize")
        for buffer in buffers:
            call_driver("cuMemcpyDtoH_v2", *buffer)


RUNNERS = {"opencl": run_opencl, "cpu": run_cpu, "threads": run_threads, "cuda": run_cuda}


def serve_requests(reply_stream):
    while True:
        try:
            kind, path, launches, options = pickle.load(sys.stdin.buffer)
        except EOFError:
            os._exit(0)
        try:
            RUNNERS[kind](path, launches, *options)
            reply = [arguments for _, arguments, _, _ in launches]
        except Exception:
            reply = traceback.format_exc()
        ctypes.CDLL(None).fflush(None)
        pickle.dump(reply, reply_stream)
        reply_stream.flush()


if __name__ == "__main__":
    serve_requests(os.fdopen(int(sys.argv[1]), "wb"))
