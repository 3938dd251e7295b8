"""Finds a clang, and compiles C, C++ and OpenCL C to IR with one ABI."""

import importlib.util
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from subprocess import CompletedProcess
from typing import NamedTuple
lazy import shlex

from irtools.diagnostics import Error
from irtools.toolchain import identity, opencl_macros, process
from irtools.toolchain.languages import Language

MAX_CLANG_VERSION = 22  # the newest major version whose IR llvmlite can parse
_MAX_NOTE_LINES = 20
_ERROR_LINE = re.compile(r"(.+?):(\d+):\d+: (?:fatal )?error: (.*)")
_RELATIVE_LOCATION = re.compile(r"^(In file included from )?(\./.+?)(?=:\d+:)")
_INCLUDE_PATH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
# Every project path is passed as `./path`, and `__FILE__` omits that prefix.
_STRIP_PREFIX_FLAG = "-fmacro-prefix-map=./="
_CXX_FLAGS = ["-fno-exceptions", "-fno-rtti"]
# clang expands these inline, which would bypass a user's definition.
_NO_BUILTIN_FLAGS = [
    f"-fno-builtin-{name}"
    for name in ("abs", "labs", "llabs", "frexp", "frexpf", "modf", "modff", "sincos", "sincosf")
]
# Hide the host features that a SPIR triple lacks from the system headers.
_UNDEFINE_HOST_MACRO_FLAGS = [
    "-U__SIZEOF_INT128__",
    "-U__GLIBCXX_TYPE_INT_N_0",
    "-U__FLOAT128__",
    "-U__SIZEOF_FLOAT128__",
    "-U__SSE__",
    "-U__SSE2__",
]
# Emit unoptimised IR without `optnone`, and keep the parameter names that binding needs.
_EMIT_IR_FLAGS = [
    "-S",
    "-emit-llvm",
    "-O2",
    "-Xclang",
    "-disable-llvm-passes",
    "-fno-discard-value-names",
    "-o",
    "-",
]
_PREPROCESSOR_FLAGS: dict[Language, list[str]] = {
    "c": _UNDEFINE_HOST_MACRO_FLAGS,
    "c++": [*_CXX_FLAGS, *_UNDEFINE_HOST_MACRO_FLAGS],
    "cl": [
        "-cl-std=CL1.2",
        "--target=spir64",
        "-Xclang",
        "-finclude-default-header",
        *opencl_macros.COMMON_FLAGS,
    ],
}


def find_command(
    setting: str,
    get_version: Callable[[Sequence[str]], str],
    record_dependency: Callable[[str], None] = lambda path: None,
) -> list[str]:
    """Return the command that runs clang. Pass each candidate path to `record_dependency`."""
    if setting:
        if not (path := identity.find_program(setting, record_dependency)):
            raise Error(
                "missing-tool", f"the `clang` setting names `{setting}`, which cannot be run"
            )
        return [path]
    default_path = identity.find_program("clang", record_dependency)
    if default_path and int(get_version([default_path]).partition(".")[0]) <= MAX_CLANG_VERSION:
        return [default_path]
    for major_version in range(MAX_CLANG_VERSION, 10, -1):
        if path := identity.find_program(f"clang-{major_version}", record_dependency):
            return [path]
    if (zig_spec := importlib.util.find_spec("ziglang")) and zig_spec.origin:
        package_directory = Path(zig_spec.origin).parent
        return [
            str(package_directory / "zig"),
            "clang",
            "-isystem",
            str(package_directory / "lib" / "include"),
        ]
    help_text = f'install clang {MAX_CLANG_VERSION} or older, or irtools with its "clang" extra'
    raise Error("missing-tool", "sources need a clang, and none was found", help=help_text)


def query_version(command: Sequence[str]) -> str:
    return _parse_version(command, os.fsdecode(process.run_program([*command, "--version"]).stdout))


def _parse_version(command: Sequence[str], output: str) -> str:
    if not (match := re.search(r"clang version (\d[\d.]*)", output)):
        raise Error("missing-tool", f"`{command[0]}` does not report a clang version")
    return match[1]


def join_path(directory: str, name: str) -> str:
    """Join paths and drop `.` components. Keep `..`, which may follow a symbolic link."""
    parts = os.path.join(directory, name).split(os.sep)
    return os.sep + os.sep.join([part for part in parts if part not in ("", ".")])


def normalise_path(path: str) -> str:
    """Return a path without `..` components that names the same file as `path`."""
    lexical_path = os.path.normpath(path)
    if os.pardir not in path or os.path.realpath(lexical_path) == os.path.realpath(path):
        return lexical_path
    return os.path.realpath(path)


def make_relative(directory: str, root: str) -> str:
    """Return `directory` relative to `root`. The leading `.` distinguishes it from a flag."""
    relative_path = os.path.relpath(normalise_path(directory), root)
    if relative_path.startswith(os.pardir):
        real_directory = os.path.realpath(directory)
        if os.path.realpath(os.path.join(root, relative_path)) != real_directory:
            relative_path = os.path.relpath(real_directory, os.path.realpath(root))
    return relative_path if relative_path == os.curdir else os.path.join(os.curdir, relative_path)


def rebase_environment(working_directory: str, root: str) -> tuple[tuple[str, str], ...]:
    """Return environment overrides that rebase relative search paths for a process in `root`."""

    def rebase_entry(entry: str) -> str:
        is_external = os.path.isabs(entry) and not Path(entry).is_relative_to(root)
        return entry if is_external else make_relative(join_path(working_directory, entry), root)

    overrides = {"PWD": root}
    for name in (*_INCLUDE_PATH_VARIABLES, "PATH", "LD_LIBRARY_PATH"):
        if value := os.environ.get(name):
            entries = value.split(os.pathsep)
            if name in _INCLUDE_PATH_VARIABLES:
                overrides[name] = os.pathsep.join(map(rebase_entry, entries))
            elif not all(map(os.path.isabs, entries)):
                overrides[name] = os.pathsep.join(
                    join_path(working_directory, entry) for entry in entries
                )
    return tuple(overrides.items())


class DriverInfo(NamedTuple):
    """How the driver, its wrapper, its configuration files and the environment configure cc1."""

    version: str
    preprocessor_arguments: list[str]
    codegen_arguments: list[str]  # without paths, so equal in every checkout
    codegen_files: list[str]  # the files that the omitted arguments name
    configuration_paths: list[str]


class Compiler(NamedTuple):
    """clang runs in `root`, on relative paths, so that its output is the same in every checkout."""

    command: tuple[str, ...]
    root: str
    environment: tuple[tuple[str, str], ...] = ()
    include_directories: tuple[str, ...] = ()  # relative to `root`
    defines: tuple[str, ...] = ()

    def _run(self, arguments: Sequence[str], input: bytes = b"") -> CompletedProcess[bytes]:
        environment = os.environ | dict(self.environment)
        return process.run_program([*self.command, *arguments], input, self.root, environment)

    def query_driver(self) -> DriverInfo:
        def list_jobs(flags: list[str], languages: list[str]) -> tuple[str, list[str]]:
            inputs = [
                argument for language in languages for argument in ("-x", language, os.devnull)
            ]
            log = os.fsdecode(self._run(["-###", "-v", *flags, *inputs]).stderr)
            jobs = re.findall(r'(?m)^ ".*"-cc1".*"$', log)
            return log, [argument for job in jobs for argument in shlex.split(job)]

        host_log, host_arguments = list_jobs(["-E"], ["c", "c++"])
        spir_log, spir_arguments = list_jobs(
            ["--target=spir64", "-S", "-emit-llvm"], ["cpp-output", "c++-cpp-output", "cl"]
        )
        log = host_log + spir_log
        path_arguments = [argument for argument in spir_arguments if os.sep in argument]
        paths = [argument.rpartition("=")[2] for argument in path_arguments] + spir_arguments[:1]
        files = sorted(filter(os.path.isfile, {join_path(self.root, path) for path in paths}))
        directories = re.findall(r"configuration file directory: (.*)", log)
        directories += map(os.path.dirname, spir_arguments[:1])
        triples = dict.fromkeys(re.findall(r"(?m)^Target: (.*)", log))
        stems = ["clang", *triples, *[f"{triple}-clang" for triple in triples]]
        configuration_paths = [
            *re.findall(r"(?m)^Configuration file: (.*)", log),
            *[
                os.path.join(directory, f"{stem}.cfg")
                for directory in directories
                for stem in stems
            ],
            *re.findall(r"(?m)^Selected GCC installation: (.*)/", log),
        ]
        return DriverInfo(
            _parse_version(self.command, log),
            host_arguments + spir_arguments,
            [argument for argument in spir_arguments if os.sep not in argument],
            files,
            [join_path(self.root, path) for path in configuration_paths],
        )


class TranslationUnit(NamedTuple):
    compiler: Compiler
    path: str  # relative to the compiler's root
    language: Language
    macro_overrides: tuple[str, ...] = ()  # see `opencl_macros.get_overrides`

    def _get_arguments(self) -> list[str]:
        compiler = self.compiler
        if self.language == "cl" and os.path.basename(compiler.command[0]) == "zig":
            raise Error(
                "missing-tool",
                "the `clang` extra has no OpenCL headers, so it compiles only C and C++",
                file=join_path(compiler.root, self.path),
                help=f"install clang {MAX_CLANG_VERSION} or older, with its OpenCL headers",
            )
        return [
            "-x",
            self.language,
            *_PREPROCESSOR_FLAGS[self.language],
            *opencl_macros.get_override_flags(self.macro_overrides),
            _STRIP_PREFIX_FLAG,
            "-Werror=date-time",
            "-fno-color-diagnostics",
            *[f"-I{directory}" for directory in compiler.include_directories],
            *[f"-D{define}" for define in compiler.defines],
            self.path,
        ]

    def run_preprocessor(self, *flags: str) -> CompletedProcess[bytes]:
        return self.compiler._run([*self._get_arguments(), "-E", *flags])

    def preprocess(self, *flags: str) -> bytes:
        return self._get_output(self.run_preprocessor(*flags))

    def compile(self, get_preprocessed_text: Callable[[], bytes], *flags: str) -> bytes:
        if self.language == "cl":
            # clang declares OpenCL's builtins according to macros, which preprocessed text lacks.
            result = self.compiler._run([*self._get_arguments(), *_EMIT_IR_FLAGS, *flags])
        else:
            # A SPIR triple cannot parse the system headers, so the host triple preprocesses.
            if self.language == "c":
                language_arguments = ["cpp-output"]
            else:
                language_arguments = ["c++-cpp-output", *_CXX_FLAGS]
            arguments = [
                "--target=spir64",
                "-Xclang",
                "-mlong-double-128",
                "-fno-threadsafe-statics",
                *_NO_BUILTIN_FLAGS,
                "-Xclang",
                _STRIP_PREFIX_FLAG,  # for `__builtin_FILE`
                "-x",
                *language_arguments,
            ]
            result = self.compiler._run(
                [*arguments, "-", *_EMIT_IR_FLAGS, *flags], get_preprocessed_text()
            )
        return re.sub(rb"\A; ModuleID.*\nsource_filename.*\n", b"", self._get_output(result))

    def _get_output(self, result: CompletedProcess[bytes]) -> bytes:
        if not result.returncode:
            return result.stdout

        def make_absolute(match: re.Match[str]) -> str:
            return (match[1] or "") + normalise_path(join_path(self.compiler.root, match[2]))

        lines = [
            _RELATIVE_LOCATION.sub(make_absolute, line) for line in process.get_error_lines(result)
        ]
        for index, line in enumerate(lines):
            if match := _ERROR_LINE.match(line):
                notes = lines[index + 1 :][:_MAX_NOTE_LINES]
                raise Error("compile", match[3], file=match[1], line=int(match[2]), notes=notes)
        raise Error(
            "compile",
            f"clang failed with status {result.returncode}",
            notes=lines[:_MAX_NOTE_LINES],
        )
