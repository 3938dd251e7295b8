"""Names for SCons's objects, which have no usable type annotations."""

from typing import Any

type Environment = Any
type FileSystem = Any
type Node = Any
type DirectoryNode = Any
type SignatureStore = Any  # a dblite database, or the records of one directory in it
type Argument = Any  # what an SConscript passes to a builder: names, nodes, or lists of them
