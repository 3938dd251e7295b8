"""The scanner and the action of a compile step.

The step's signature includes the digest of the preprocessed text, and C and C++ are compiled from
the same text. A bug in header tracking therefore cannot cache an output under another input's key.
"""

import os
from functools import partial

from irtools.diagnostics import Error
from irtools.scons.engine.explain import PREPROCESSED_TEXT_KEY
from irtools.scons.engine.headers.compilers import TrackedCompiler
from irtools.scons.engine.headers.header_cache import (
    Dependencies,
    HeaderDependencyCache,
    get_stamps,
)
from irtools.scons.engine.nodes import OptionsNode
from irtools.scons.engine.scons_types import Node
from irtools.steps.base import Input, Placement, Step, Unsigned
from irtools.toolchain import languages, opencl_macros
from irtools.toolchain.clang import TranslationUnit, make_relative, normalise_path
from irtools.toolchain.opencl_macros import OpenCLFeatures
lazy from irtools.toolchain import includes

_MAX_COMPILE_ATTEMPTS = 3


class CompileSource(Step, frozen=True):
    """The preprocessed text enters the signature through `SourceCompilation.scan_dependencies`."""

    kind = "compile"
    builder_name = "IRCompile"
    placement = Placement.BUILD_PROCESS
    clang: str
    clang_digest: str
    defines: tuple[str, ...]
    file: str  # `__FILE__` may embed this path in the output
    target_macros: tuple[str, ...]
    compilation: Unsigned[SourceCompilation]

    def run(self, *, source: Input) -> bytes:
        return self.compilation.value.compile()


class SourceCompilation:
    """One source file under one set of flags."""

    def __init__(
        self, node: Node, tracked_compiler: TrackedCompiler, features: OpenCLFeatures
    ) -> None:
        compiler, identity = tracked_compiler
        self.is_shared = False
        self.node = node
        self._identity = identity
        self._cache = HeaderDependencyCache.from_file_system(node.fs)
        self.path = str(node.get_abspath() if node.has_builder() else node.rfile().get_abspath())
        if not (language := languages.get_language(self.path)):
            message = f"the suffix of `{node.name}` does not denote a source language"
            raise Error("unsupported", message, file=self.path, help=languages.SUFFIX_HELP)
        directory, name = os.path.split(self.path)
        relative_path = os.path.join(make_relative(directory, compiler.root), name)
        self.unit = TranslationUnit(compiler, relative_path, language)
        self._dependencies: Dependencies | None = None
        self._refreshed_copies: set[Node] = set()
        self._tested_macros = set(opencl_macros.TARGET_MACROS)
        self._expected_macros: list[str] | None = None
        if language == "cl":
            self._select_macro_overrides(features)

    def make_step(self) -> CompileSource:
        identity, unit = self._identity, self.unit
        return CompileSource(
            identity.version,
            identity.digest,
            unit.compiler.defines,
            unit.path,
            unit.macro_overrides,
            Unsigned(self),
        )

    def _select_macro_overrides(self, features: OpenCLFeatures) -> None:
        """Override only the target macros that the source uses, so targets can share the step."""
        cache = self._cache
        all_macros = set(opencl_macros.TARGET_MACROS)
        user_macros = {define.partition("=")[0] for define in self.unit.compiler.defines}
        is_generated = self.node.has_builder() or cache.has_generated_headers(self.path)
        self._tested_macros = all_macros if is_generated else set()
        while True:  # an override may select a header that uses another macro
            overrides = opencl_macros.get_overrides(self._tested_macros - user_macros, features)
            self.unit = self.unit._replace(macro_overrides=overrides)
            if is_generated:
                self._expected_macros = None
                return
            record = cache.resolve_dependencies(
                self.unit, self._identity, cache.untracked_view
            ).record
            self._expected_macros = record.target_macros
            self._tested_macros.update(record.target_macros)
            if not record.text_digest and not cache.session.tracker:
                # Preprocessing may have failed on a header that has not been generated yet.
                is_generated = True
                self._tested_macros = all_macros
            elif overrides == opencl_macros.get_overrides(
                self._tested_macros - user_macros, features
            ):
                return

    def scan_dependencies(self) -> list[Node]:
        """Return the implicit dependencies of the compile step.

        Generated files are scanned in their current state: SCons rescans only if it rebuilds one.
        """
        self._dependencies = None
        if not os.path.exists(self.path) and not self.node.rexists():
            return []
        if not self.node.has_builder():
            self.node.get_csig()  # before clang reads it
        while True:
            dependencies = self._cache.get_dependencies(self.unit, self._identity)
            paths = map(normalise_path, dependencies.lookups.user_files)
            nodes = [self.node.fs.File(path) for path in paths]
            if not self._refresh_copies(nodes):
                break
        self._dependencies = dependencies
        signature = {PREPROCESSED_TEXT_KEY: dependencies.record.text_digest}
        if not self._has_expected_macros(dependencies):
            signature[PREPROCESSED_TEXT_KEY] = ""  # never up to date, and never in a cache
        return [*dict.fromkeys([*nodes, *dependencies.generated_nodes]), OptionsNode(signature)]

    def _refresh_copies(self, nodes: list[Node]) -> bool:
        """Update the headers that a VariantDir duplicates. Return whether there were any."""
        copies = [
            node
            for node in nodes
            if node.duplicate
            and not (node.linked or node.has_builder() or node in self._refreshed_copies)
            and node.srcnode() is not node
        ]
        for node in copies:
            node.exists()
        if copies:
            self._refreshed_copies.update(copies)
            self._cache.reset_view()
        return bool(copies)

    def _has_expected_macros(self, dependencies: Dependencies) -> bool:
        macros = dependencies.record.target_macros
        if self._cache.session.tracker and self._expected_macros is not None:
            return macros == self._expected_macros
        return self._tested_macros.issuperset(macros)

    def _preprocess(self) -> bytes:
        return includes.strip_inclusions(self.unit.preprocess("-dI"))

    def _make_changed_error(self) -> Error:
        self._cache.discard_record(self.unit, self._identity)
        message = "the file, or a header that it includes, changed during the build"
        return Error("changed", message, file=self.path, help="run the build again")

    def _get_preprocessed_text(self, text_digest: str) -> bytes:
        if (text := self._cache.preprocessed_texts.pop(text_digest, None)) is None:
            text = self._preprocess()
            if includes.hash_preprocessed_text(text) != text_digest:
                raise self._make_changed_error()
        return text

    def _compile_text(self, dependencies: Dependencies) -> bytes:
        get_text = partial(self._get_preprocessed_text, dependencies.record.text_digest)
        if self.unit.language != "cl":
            return self.unit.compile(get_text)
        # clang reads the files again, so they must match the scan until it exits.
        paths = (self.path, *dependencies.lookups.user_files, *dependencies.lookups.system_files)
        self._cache.preprocessed_texts.pop(dependencies.record.text_digest, None)
        for _ in range(_MAX_COMPILE_ATTEMPTS):
            stamps = get_stamps(paths)
            output = self.unit.compile(get_text)
            if not dependencies.is_complete:
                get_text()
            if not self._cache.is_current(self.path, dependencies):
                break
            if get_stamps(paths) == stamps:
                return output
        raise self._make_changed_error()

    def compile(self) -> bytes:
        cache = self._cache
        dependencies = self._dependencies
        if dependencies and not self._has_expected_macros(dependencies):
            cache.session.is_graph_stale = True
            raise self._make_changed_error()
        if not dependencies or not dependencies.record.text_digest:
            self._preprocess()  # raises the error that stopped the scan
            raise self._make_changed_error()
        # Variants whose defines do not affect this file share one preprocessed text.
        key = self._identity.digest, self.unit.macro_overrides, dependencies.record.text_digest
        output, self.is_shared = cache.session.run_memoised(
            lambda: repr(key), partial(self._compile_text, dependencies)
        )
        if self.unit.language != "cl" and not cache.is_current(self.path, dependencies):
            raise self._make_changed_error()
        self._identity.verify_unchanged(cache.digests)
        return output

    def compile_with_debug_info(self) -> bytes:
        return self.unit.compile(self._preprocess, "-g")
