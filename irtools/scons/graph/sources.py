"""Adds the steps that compile a library's C, C++ and OpenCL C sources to IR."""

import json
from urllib.parse import quote

from irtools.backends import create_backend
from irtools.config.defines import merge_defines
from irtools.config.paths import resolve_path
from irtools.scons.engine.nodes import StepFile
from irtools.scons.engine.scons_types import DirectoryNode, Node
from irtools.scons.engine.step_graph import StepGraph
from irtools.scons.graph.inputs import LibraryInputs
from irtools.scons.graph.variants import BuildConfiguration
from irtools.support.hashing import hash_bytes
from irtools.toolchain.languages import get_language
lazy from irtools.scons.engine.headers.compilers import TrackedCompiler, find_compiler
lazy from irtools.scons.engine.headers.source import SourceCompilation


def get_file_stem(name: str) -> str:
    """Return a file name for any id. It never starts with `@`, which irtools' own names do."""
    stem = quote(name, safe="", errors="surrogateescape")
    is_usable = len(stem) <= 100 and stem[:1] not in ("", ".")
    return stem if is_usable else "%" + hash_bytes(stem.encode())[:32]


def make_directory_suffix(prefix: str, values: object) -> str:
    return prefix + hash_bytes(json.dumps(values).encode())[:10]


def add_compile_step(graph: StepGraph, output: Node, compilation: SourceCompilation) -> StepFile:
    node = graph.add(compilation.make_step(), output, source=compilation.node)
    node.step_info.source = compilation
    node.step_info.scanner = compilation.scan_dependencies
    graph.session.compile_nodes.append(node)
    return node


class SourceGraph:
    """Compiles each source once for each set of macros that can affect it."""

    def __init__(self, graph: StepGraph, inputs: LibraryInputs, directory: DirectoryNode) -> None:
        self._graph, self._inputs, self._directory = graph, inputs, directory
        modules = [
            inputs.host,
            *inputs.libraries,
            *inputs.fragments.values(),
            *inputs.templates.values(),
        ]
        self._languages = {node: get_language(node.get_abspath()) for node in modules}
        self.has_sources = any(self._languages.values())
        self._compilers: dict[str, TrackedCompiler] = {}
        self._opencl_compilations: dict[object, dict[Node, SourceCompilation]] = {}
        self._outputs: dict[tuple[str, Node], Node] = {}

    def _get_defines_suffix(self, configuration: BuildConfiguration) -> str:
        defines = merge_defines(configuration.target.defines)
        if defines and (self.has_sources or configuration.variant):
            return make_directory_suffix("-", defines)
        return ""

    def get_macros_suffix(self, configuration: BuildConfiguration) -> str:
        """Configurations with equal suffixes compile every source to the same IR."""
        suffix = self._get_defines_suffix(configuration)
        compilations = self._get_opencl_compilations(configuration).values()
        overrides = [compilation.unit.macro_overrides for compilation in compilations]
        if any(overrides):
            self._graph.session.shares_results = True  # the units of other sources are still equal
            suffix += make_directory_suffix("-m", overrides)
        return suffix

    def get_compiler(self, configuration: BuildConfiguration) -> TrackedCompiler:
        suffix, inputs = self._get_defines_suffix(configuration), self._inputs
        if suffix not in self._compilers:
            clang = inputs.config.clang
            if "/" in clang:
                clang = str(resolve_path(inputs.source_directory, clang))
            defines = merge_defines(inputs.config.defines, configuration.target.defines)
            self._compilers[suffix] = find_compiler(
                clang, inputs.directory, inputs.include_directories, defines
            )
        return self._compilers[suffix]

    def _create_compilation(
        self, node: Node, configuration: BuildConfiguration
    ) -> SourceCompilation:
        features = create_backend(configuration.target.options).get_opencl_features()
        return SourceCompilation(node, self.get_compiler(configuration), features)

    def _get_opencl_compilations(
        self, configuration: BuildConfiguration
    ) -> dict[Node, SourceCompilation]:
        """Only OpenCL C sees macros that describe the target."""
        features = create_backend(configuration.target.options).get_opencl_features()
        key = self._get_defines_suffix(configuration), features
        if key not in self._opencl_compilations:
            self._opencl_compilations[key] = {
                node: self._create_compilation(node, configuration)
                for node, language in self._languages.items()
                if language == "cl"
            }
        return self._opencl_compilations[key]

    def get_ir_node(
        self, node: Node, stem: str, unit: str, configuration: BuildConfiguration
    ) -> Node:
        """Return `node` if it is IR, and otherwise the output of its compile step."""
        if not self._languages[node]:
            return node
        compilation = self._get_opencl_compilations(configuration).get(node)
        suffix = self._get_defines_suffix(configuration)
        if compilation and compilation.unit.macro_overrides:
            suffix += make_directory_suffix("-m", [compilation.unit.macro_overrides])
        if (suffix, node) not in self._outputs:
            compilation = compilation or self._create_compilation(node, configuration)
            output = self._directory.Dir("@compile" + suffix).File(stem + ".ll")
            self._outputs[suffix, node] = add_compile_step(
                self._graph.with_unit(unit), output, compilation
            )
        return self._outputs[suffix, node]
