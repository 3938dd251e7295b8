"""`emit: [cubin]`: assembles each unit with ptxas, and links the objects with nvlink."""

import os
from collections.abc import Sequence
from pathlib import Path
lazy import tempfile

from irtools.backends.base import ExtraOutput, ToolFinder
from irtools.backends.unit import Unit
from irtools.diagnostics import TARGET, Error
lazy from irtools.backends.cuda import link, tools
lazy from irtools.toolchain.process import get_error_lines, run_program


class CubinOutput(ExtraOutput):
    assembler_name = "ptxas"
    linker_name = "nvlink"

    def __init__(self, architecture: str) -> None:
        self._architecture = architecture

    def find_tool(self, name: str, finder: ToolFinder) -> str:
        return tools.find_tool(name, finder.record_dependency)

    def assemble_unit(self, assembler: Sequence[str], unit: Unit, parts: Sequence[Unit]) -> bytes:
        ptx = link.join_units(parts, self._architecture, set()) if unit.members else unit.code
        with tempfile.TemporaryDirectory() as directory:
            Path(directory, "unit.ptx").write_bytes(ptx)
            return self._run_tool(assembler, ["-c", "unit.ptx"], directory)

    def link_objects(self, linker: Sequence[str], paths: Sequence[str]) -> bytes:
        relative_paths = [f"./{os.path.basename(path)}" for path in paths]
        return self._run_tool(linker, relative_paths, os.path.dirname(paths[0]))

    def _run_tool(self, command: Sequence[str], arguments: list[str], directory: str) -> bytes:
        """Run `command`. Paths in `arguments` must be relative, since the output embeds them."""
        result = run_program(
            [*command, f"-arch={self._architecture}", *arguments, "-o", ".out"], cwd=directory
        )
        if result.returncode:
            message = t"{os.path.basename(command[0])} rejected the code generated for {TARGET}"
            raise Error("compile", message, notes=get_error_lines(result)[:10])
        output_path = Path(directory, ".out")
        data = output_path.read_bytes()
        output_path.unlink()
        return data
