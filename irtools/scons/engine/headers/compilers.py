"""Finds the clang of a library, and identifies it by content."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from irtools.diagnostics import Error
from irtools.scons.engine.digests import DigestCache, get_tool_record
from irtools.scons.engine.scons_types import DirectoryNode, FileSystem
from irtools.scons.engine.session import Session
from irtools.support.hashing import hash_strings
from irtools.toolchain import clang

# With these options, cc1 looks up or reads files that its preprocessed output does not name.
_OPAQUE_OPTION = re.compile(
    r"-i?vfsoverlay|-include-pch|-fmodules$|-fmodule-file|--embed-dir|.*__has_(?:include|embed)"
)


class CompilerIdentity(NamedTuple):
    version: str
    digest: str  # of the tools and flags that compile preprocessed text; equal in every checkout
    preprocessor_digest: str  # also covers the search path and the predefined macros
    has_opaque_lookups: bool
    files: dict[str, str]  # the digest of each file that the fields above depend on

    def verify_unchanged(self, digests: DigestCache) -> None:
        for path, digest in self.files.items():
            if digests.get_digest(path) != digest:
                raise Error("changed", "the compiler changed during the build", file=path)


class TrackedCompiler(NamedTuple):
    compiler: clang.Compiler
    identity: CompilerIdentity

    @property
    def command(self) -> Sequence[str]:
        return self.compiler.command


def find_compiler(
    setting: str,
    directory: DirectoryNode,
    include_directories: list[DirectoryNode],
    defines: list[str],
) -> TrackedCompiler:
    """Find the clang of the library in `directory`. `setting` is the value of the `clang` key."""
    fs = directory.fs
    root = directory.srcnode().get_abspath()
    session = Session.from_file_system(fs)
    key = TrackedCompiler, setting, root
    compiler, identity = session.get_shared(key, lambda: _locate_compiler(fs, setting, root))
    # Generated headers are in the variant directory, and the others in its source directory.
    include_paths = dict.fromkeys(
        clang.make_relative(node.get_abspath(), root)
        for include_directory in include_directories
        for node in (include_directory, include_directory.srcnode())
    )
    return TrackedCompiler(
        compiler._replace(include_directories=tuple(include_paths), defines=tuple(defines)),
        identity,
    )


def _locate_compiler(fs: FileSystem, setting: str, root: str) -> TrackedCompiler:
    session = Session.from_file_system(fs)
    # SCons changes directory while it reads SConscript files, and builds in the top directory.
    working_directory = os.getcwd() if session.tracker else session.top_directory
    environment = clang.rebase_environment(working_directory, root)

    def identify_command(command: Sequence[str]) -> TrackedCompiler:
        compiler = clang.Compiler(tuple(command), root, environment)
        return TrackedCompiler(compiler, _identify_compiler(fs, compiler))

    def query_version(command: Sequence[str]) -> str:
        return identify_command(command).identity.version

    return identify_command(clang.find_command(setting, query_version, session.record_dependency))


def _identify_compiler(fs: FileSystem, compiler: clang.Compiler) -> CompilerIdentity:
    digests = DigestCache.from_file_system(fs)
    tool_record = get_tool_record(fs, compiler.command[0])

    def query_driver() -> tuple[list[str], list[str]]:
        driver_info = compiler.query_driver()
        # This variable rewrites the arguments, including those that the query does not pass.
        overrides = os.environ.get("CCC_OVERRIDE_OPTIONS", "")
        file_digests = sorted(map(digests.track_digest, driver_info.codegen_files))
        digest = hash_strings(
            [tool_record.digest, *driver_info.codegen_arguments, *file_digests, overrides]
        )
        arguments = driver_info.preprocessor_arguments
        # cc1 reads this variable itself.
        source_date_epoch = os.environ.get("SOURCE_DATE_EPOCH", "")
        opaque_option = next(filter(_OPAQUE_OPTION.match, arguments), "")
        result = [
            driver_info.version,
            digest,
            hash_strings([digest, source_date_epoch, *arguments]),
            opaque_option,
        ]
        return result, driver_info.codegen_files + driver_info.configuration_paths

    record = digests.run_query(["driver", tool_record.digest, repr(compiler)], query_driver)
    version, digest, preprocessor_digest, opaque_option = record.result
    files = tool_record.inputs | record.inputs
    return CompilerIdentity(version, digest, preprocessor_digest, bool(opaque_option), files)
