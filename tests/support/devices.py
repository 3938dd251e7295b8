"""Runs artifacts on each compatible runtime, and their sources as a native reference build."""

import atexit
import copy
import os
import pickle
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from irtools.backends.cuda import emit as cuda
from irtools.ir.text.parser import parse_module
from irtools.ir.text.printer import print_module
from irtools.toolchain import llvm
from tests.support import tools

SUPPORT_DIRECTORY = Path(__file__).parent
# A runner is `<target>-<runtime>`.
RUNNERS = ["spirv-intel", "spirv-pocl", "opencl-intel", "opencl-pocl", "cuda-ir", "cpu-jit"]
OPENCL_RUNNERS = RUNNERS[:4]
# Reduces compile time: Intel's vectoriser takes minutes on a kernel that calls 256 materials.
INTEL_SCALAR_ENVIRONMENT = {"CL_CONFIG_USE_VECTORIZER": "False"}


class Outcome(NamedTuple):
    arguments: list  # for each launch, the arguments' values after the kernel has run
    stdout: str


class _Launcher:
    def __init__(self, runtime):
        environment = os.environ | {
            "PYTHONPATH": str(tools.REPOSITORY_ROOT),
            "POCL_KERNEL_CACHE": "0",
        }
        if runtime == "intel_scalar":
            runtime, environment = "intel", environment | INTEL_SCALAR_ENVIRONMENT
        if runtime in ("intel", "pocl", "nvidia"):
            environment["OCL_ICD_VENDORS"] = str(tools.get_opencl_driver(runtime))
        if runtime == "nvidia":  # the default division has the maximum error that OpenCL allows
            environment["PYOPENCL_BUILD_OPTIONS"] = "-cl-fp32-correctly-rounded-divide-sqrt"
        self.stdout_file, self.stderr_file = tempfile.TemporaryFile(), tempfile.TemporaryFile()  # noqa: SIM115
        read_fd, write_fd = os.pipe()
        self.process = subprocess.Popen(
            [sys.executable, "-P", SUPPORT_DIRECTORY / "launcher.py", str(write_fd)],
            stdin=subprocess.PIPE,
            stdout=self.stdout_file,
            stderr=self.stderr_file,
            pass_fds=[write_fd],
            env=environment,
        )
        os.close(write_fd)
        self.reply_pipe = os.fdopen(read_fd, "rb")
        atexit.register(self.process.kill)

    def send_request(self, *request):
        for log_file in (self.stdout_file, self.stderr_file):
            log_file.seek(0)
            log_file.truncate()
        pickle.dump(request, self.process.stdin)
        self.process.stdin.flush()
        try:
            reply = pickle.load(self.reply_pipe)
        except EOFError:
            reply = f"the runtime exited with status {self.process.wait()}"
        self.stdout_file.seek(0)
        self.stderr_file.seek(0)
        assert not isinstance(reply, str), reply[-3000:] + self.stderr_file.read().decode()[-2000:]
        return Outcome(reply, self.stdout_file.read().decode())


_launchers = {}


def launch_kernels(runtime, kind, path, launches, *options):
    if runtime not in _launchers or _launchers[runtime].process.poll() is not None:
        _launchers[runtime] = _Launcher(runtime)
    # Each argument is copied separately, so that two uses of one array do not alias after pickling.
    return _launchers[runtime].send_request(
        kind,
        str(path),
        [
            (name, list(map(copy.deepcopy, arguments)), *sizes)
            for name, arguments, *sizes in launches
        ],
        options,
    )


def _link_shared_object(directory, *inputs):
    """Link `inputs` under a unique file name, because dlopen caches libraries by path."""
    descriptor, path = tempfile.mkstemp(".so", dir=directory)
    os.close(descriptor)
    tools.run_tool(
        "gcc",
        "-shared",
        "-fPIC",
        "-Wl,-Bsymbolic",
        "-w",
        "-o",
        path,
        *inputs,
        SUPPORT_DIRECTORY / "stand_ins.c",
        "-lm",
    )
    return path


def _generate_entry_point(kernel):
    """Return the IR of `<kernel>_entry(void **arguments)`."""
    lines, arguments = [f"define void @{kernel.name}_entry(ptr %packed) {{"], []
    for index, parameter in enumerate(kernel.parameters):
        address = f"%address{index}"
        lines += [
            f"%element{index} = getelementptr ptr, ptr %packed, i64 {index}",
            f"{address} = load ptr, ptr %element{index}",
        ]
        if parameter.pointee_attribute:
            arguments.append(f"ptr byval({parameter.pointee}) align {parameter.align} {address}")
        else:
            lines.append(f"%value{index} = load {parameter.type}, ptr {address}, align 1")
            arguments.append(f"{parameter.type} %value{index}")
    return "\n".join(
        [*lines, f"call void {kernel.ref}({', '.join(arguments)})", "ret void", "}", ""]
    )


def compile_cuda_for_cpu(ir_path):
    """Compile the NVVM IR for the host CPU, with stubs for its intrinsics and libdevice."""
    module = parse_module(ir_path.read_text())
    kernels = module.kernels
    # Calls to libdevice are bound to libm, so user functions must not shadow its symbols.
    for function in module.definitions:
        if not function.is_kernel:
            module.rename(function, "user." + function.name)
    cuda.lower_module(module)
    text = print_module(module) + "".join(map(_generate_entry_point, kernels))
    text = re.sub(r"@llvm\.(nvvm[\w.]+)", lambda match: "@" + match[1].replace(".", "_"), text)
    text = text.replace("@__nv_", "@")
    text = text.replace("ptx_kernel ", "").replace("@vprintf", "@cuda_vprintf")
    path = ir_path.with_name(".cuda-on-cpu.o")
    path.write_bytes(
        llvm.emit_code(
            text,
            llvm.TargetMachineConfig(llvm.get_host_triple(), opt_level=0, relocation_model="pic"),
        )
    )
    return _link_shared_object(ir_path.parent.parent, path)


def run_artifact(runner, artifact, launches):
    """Run `artifact`, the target's main output. For cuda-ir, the target must emit `ll`."""
    target, runtime = runner.split("-")
    if runner == "cuda-ir":
        return launch_kernels(
            "native", "threads", compile_cuda_for_cpu(artifact.with_suffix(".ll")), launches
        )
    kind = {"cpu": "cpu", "cuda": "cuda"}.get(target, "opencl")
    return launch_kernels(runtime, kind, artifact, launches)


def _get_c_type(argument):
    if isinstance(argument, np.ndarray):
        return "void *"
    type_name = argument.dtype.name
    return {"float32": "float", "float64": "double"}.get(type_name, f"{type_name}_t")


def run_native(directory, inputs, launches):
    """Run kernels that are ordinary C functions. `inputs` are sources, objects and flags for gcc."""
    lines = ["#include <stdint.h>"]
    for name, arguments in {name: arguments for name, arguments, _, _ in launches}.items():
        c_types = list(map(_get_c_type, arguments))
        argument_list = ", ".join(
            f"*({c_type} *)packed[{index}]" for index, c_type in enumerate(c_types)
        )
        lines += [
            f"void {name}({', '.join(c_types)});",
            f"void {name}_entry(void **packed) {{ {name}({argument_list}); }}",
        ]
    entry_points_path = Path(directory, ".entries.c")
    entry_points_path.write_text("\n".join(lines))
    return launch_kernels(
        "native",
        "threads",
        _link_shared_object(directory, "-ffp-contract=off", entry_points_path, *inputs),
        launches,
    )


def validate_artifact(artifact):
    """Assert that the vendor's validator accepts `artifact`."""
    if artifact.suffix == ".spv":
        tools.run_tool("spirv-val", artifact)
    elif artifact.suffix == ".ptx":
        arch = re.search(r"\.target (\w+)", artifact.read_text())[1]
        tools.run_tool("ptxas", f"-arch={arch}", "-O0", artifact, "-o", os.devnull)
    elif artifact.suffix == ".cl":
        flags = [
            "-cl-std=CL1.2",
            "--target=spir64",
            "-fsyntax-only",
            "-Werror",
            "-Wno-array-bounds",
            "-Wno-constant-conversion",
            "-Wno-tautological-compare",
        ]
        tools.run_tool("clang-22", *flags, artifact)
