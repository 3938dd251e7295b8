"""Reads a library's configuration, and resolves the files that it names to nodes."""

import os
from functools import partial
from pathlib import Path

from SCons.Node import Node as SConsNode
from SCons.Util import flatten, is_Sequence

from irtools.config.library import ReductionConfig, check_library
from irtools.config.output_filter import OutputFilter
from irtools.config.paths import expand_glob, resolve_path
from irtools.config.target import TargetConfig, load_target
from irtools.config.yaml_loader import Document
from irtools.diagnostics import Error
from irtools.scons.engine.nodes import get_source_node
from irtools.scons.engine.scons_types import Argument, DirectoryNode, Environment, Node
from irtools.scons.engine.session import Session
from irtools.support.identifiers import get_slot_key


class LibraryInputs:
    def __init__(self, env: Environment, file: Argument, keywords: dict[str, Argument]) -> None:
        self._fs = env.fs
        self._session = Session.from_file_system(env.fs)
        self._keyword_nodes: dict[str, Node] = {}  # by absolute path
        self.has_keywords = bool(keywords)
        if file is None:
            self.directory: DirectoryNode = env.Dir(".")
            self.document = Document("ShaderLibrary", {})
            self.definition_path: str = self.directory.srcnode().get_abspath()
        else:
            file_node = env.arg2nodes(file, env.fs.File)[0]
            self.directory = file_node.dir
            self.definition_path = file_node.srcnode().get_abspath()
            self._session.record_dependency(self.definition_path)
            self.document = Document.read(Path(self.definition_path))
        self.source_directory = Path(self.directory.srcnode().get_abspath())
        for key, value in keywords.items():
            self.document.override_value(key, self._convert_keyword(value, key in ("host", "out")))
        self.config = config = check_library(self.document)
        self.targets = {name: self._load_target(name, n) for n, name in enumerate(config.targets)}
        self.output_directory = self._get_directory(config.out)
        self._output_filter = OutputFilter(self.output_directory.get_abspath(), config.name)
        self.host = self._get_file(config.host, "host")
        self.fragments = self._find_fragments()
        self.libraries = self._expand_patterns(config.libraries, "libraries")
        self.include_directories = [self._get_directory(path) for path in config.include]
        self.reductions = {
            name: reduction or ReductionConfig() for name, reduction in config.reductions.items()
        }
        self.templates = {
            name: self._get_file(reduction.template, "reductions", name, "template")
            for name, reduction in self.reductions.items()
            if reduction.template
        }
        self.pass_files = {
            name: self._get_file(path, "passes", name) for name, path in config.passes.items()
        }
        self.pass_files |= env.get("IRTOOLS_PASSES", {})

    def _convert_keyword(self, value: Argument, is_scalar: bool) -> object:
        """Convert a keyword argument to the data that a library file would hold."""
        if isinstance(value, SConsNode):
            self._keyword_nodes[value.get_abspath()] = value
            return value.get_abspath()
        if isinstance(value, dict):
            return {str(key): self._convert_keyword(item, True) for key, item in value.items()}
        if is_Sequence(value):
            items = [self._convert_keyword(item, True) for item in flatten(value)]
            return items[0] if is_scalar and len(items) == 1 else items
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    def _load_target(self, name: str, index: int) -> TargetConfig:
        try:
            return load_target(name, self.source_directory, self._session.record_dependency)
        except Error as error:
            raise self.document.locate_error(error, "targets", str(index)) from None

    def _resolve_in_build_directory(self, path: str) -> Path:
        return resolve_path(Path(self.directory.get_abspath()), path)

    def _get_directory(self, path: str) -> DirectoryNode:
        return self._fs.Dir(str(self._resolve_in_build_directory(path)))

    def _find_existing_node(self, path: str) -> Node:
        """Return the node that was passed for `path` or that a builder generates, or None."""
        if path in self._keyword_nodes:
            return get_source_node(self._keyword_nodes[path])
        build_path = self._resolve_in_build_directory(path)
        node = self._fs.Dir(str(build_path.parent)).entries.get(build_path.name)
        return node.disambiguate() if node is not None and node.has_builder() else None

    def _get_file(self, path: str, *keys: str) -> Node:
        if node := self._find_existing_node(path):
            return node
        source_path = resolve_path(self.source_directory, path)
        if not source_path.is_file():
            self._session.record_dependency(source_path)
            help_text = "write the path relative to the library file's directory"
            raise self.document.make_error(
                "file", f"there is no file `{path}`", *keys, help=help_text
            )
        return self._fs.File(str(source_path))

    def _expand_patterns(self, patterns: list[str], key: str) -> list[Node]:
        nodes = []
        for index, pattern in enumerate(patterns):
            if node := self._find_existing_node(pattern):
                nodes.append(node)
                continue
            expand = partial(expand_glob, self.source_directory, pattern, self._output_filter)
            paths = expand()
            if self._session.tracker:
                self._session.tracker.record_glob(expand, paths)
            if not paths:
                message = f"the pattern `{pattern}` matches no file"
                help_text = "write the pattern relative to the library file's directory"
                raise self.document.make_error("file", message, key, str(index), help=help_text)
            nodes += [self._fs.File(path) for path in paths]
        return list(dict.fromkeys(nodes))

    def _find_fragments(self) -> dict[str, Node]:
        """Return the fragments sorted by id, so that the order of the listing has no effect."""
        listing = self.config.fragments
        if isinstance(listing, dict):
            pairs = [(id, self._get_file(path, "fragments", id)) for id, path in listing.items()]
        else:
            patterns = [listing] if isinstance(listing, str) else listing
            nodes = self._expand_patterns(patterns, "fragments")
            pairs = [(os.path.splitext(node.name)[0], node) for node in nodes]
        nodes_by_slot: dict[str, Node] = {}
        for id, node in pairs:
            if other := nodes_by_slot.get(get_slot_key(id)):
                first, second = self.get_relative_path(other), self.get_relative_path(node)
                message = f"`{first}` and `{second}` both fill slot `{id}`"
                raise self.document.make_error(
                    "setting", message, "fragments", help="rename one of them"
                )
            nodes_by_slot[get_slot_key(id)] = node
        return dict(sorted(pairs, key=lambda pair: pair[0]))

    def get_relative_path(self, node: Node) -> str:
        """Return the path of `node` relative to the library's directory, with forward slashes."""
        start = self.directory.get_abspath() if node.has_builder() else self.source_directory
        return str(os.path.relpath(node.get_abspath(), start).replace(os.sep, "/"))
