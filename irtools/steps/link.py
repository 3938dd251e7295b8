"""The steps that run in the build process: the link, and what is derived from its result."""

import os
from collections.abc import Sequence

from irtools.backends import create_backend
from irtools.backends.base import ExtraOutput
from irtools.backends.link import link_units
from irtools.backends.manifest import (
    LibraryDescription,
    Slot,
    create_manifest,
    decode_manifest,
    encode_manifest,
)
from irtools.backends.options import TargetOptions
from irtools.backends.selection import Selection, apply_selection, select_members
from irtools.backends.unit import Unit, unpack_unit
from irtools.diagnostics import Error
from irtools.steps.base import FileInput, Input, Placement, Step, Unsigned
from irtools.steps.records import SlotTable
from irtools.support.hashing import hash_bytes
from irtools.support.identifiers import get_slot_key
from irtools.support.records import decode_record, encode_record
lazy from irtools.backends.c_header import generate_c_header
lazy from irtools.toolchain.process import get_error_lines, run_program

type TrackedCommand = Unsigned[Sequence[str]]  # signed by the digest of its program


def _read_units(units: Sequence[Input], target_name: str) -> list[Unit]:
    return [unit.decode(unpack_unit, target_name) for unit in units]


class _LinkStep(Step, frozen=True):
    builder_name = "IRLink"
    placement = Placement.BUILD_PROCESS
    is_cacheable = False  # the outputs are large, and are built faster than they are fetched


class CollectRequiredSymbols(_LinkStep, frozen=True):
    """List what the units require of the back end's support unit, which then rarely changes."""

    kind = "needs"
    is_cacheable = True
    target_name: str

    def run(self, *, units: Sequence[Input]) -> bytes:
        headers = [unit.header for unit in _read_units(units, self.target_name)]
        return encode_record(
            sorted({name for header in headers for name in header.required_symbols})
        )


class LinkUnits(_LinkStep, frozen=True):
    """Write the artifact and its manifest."""

    kind = "link"
    options: TargetOptions
    description: LibraryDescription
    artifact_name: str

    def run(self, *, units: Sequence[Input], slot_table: Input | None) -> tuple[bytes, bytes]:
        decoded_units = _read_units(units, self.description.target)
        artifact = link_units(decoded_units, self.options)
        manifest = create_manifest(self.description, decoded_units)
        manifest.artifacts[self.artifact_name] = hash_bytes(artifact)
        if slot_table:
            fragments = {get_slot_key(id): path for id, path in self.description.fragments.items()}
            for id, record in slot_table.decode(decode_record, SlotTable).slots.items():
                manifest.slots[id] = Slot(record.symbol, fragments.get(id))
        return artifact, encode_manifest(manifest)


class GenerateHeader(_LinkStep, frozen=True):
    kind = "header"
    stem: str

    def run(self, *, artifact: Input, manifest: Input) -> bytes:
        decoded = decode_manifest(manifest.read_bytes())
        return generate_c_header(self.stem, decoded.target, artifact.read_bytes(), decoded.slots)


class SelectMembers(_LinkStep, frozen=True):
    """List the members that the link takes from each unit, for steps that assemble units singly."""

    kind = "select"
    target_name: str

    def run(self, *, units: Sequence[Input]) -> bytes:
        return encode_record(select_members(_read_units(units, self.target_name)))


class _ExtraOutputStep(_LinkStep, frozen=True):
    options: TargetOptions
    output_kind: str
    tool: TrackedCommand

    def get_extra_output(self) -> ExtraOutput:
        return create_backend(self.options).get_extra_outputs()[self.output_kind]


class AssembleUnit(_ExtraOutputStep, frozen=True):
    builder_name = "IREmit"
    is_cacheable = True
    target_name: str

    def get_kind(self) -> str:
        return self.get_extra_output().assembler_name

    def run(self, *, unit: Input, selection: Input) -> bytes:
        decoded_unit = unit.decode(unpack_unit, self.target_name)
        parts = apply_selection(decoded_unit, selection.decode(decode_record, Selection))
        return self.get_extra_output().assemble_unit(self.tool.value, decoded_unit, parts)


class LinkObjects(_ExtraOutputStep, frozen=True):
    def get_kind(self) -> str:
        return self.get_extra_output().linker_name

    def run(self, *, objects: Sequence[FileInput]) -> bytes:
        return self.get_extra_output().link_objects(
            self.tool.value, [item.path for item in objects]
        )


class PublishOutputs(_LinkStep, frozen=True):
    """Copy the staged outputs, and record the digest of each in the manifest."""

    kind = "publish"
    names: list[str]  # of the artifact, then of the extra outputs

    def run(
        self, *, artifact: FileInput, manifest: Input, extras: Sequence[Input]
    ) -> tuple[bytes, ...]:
        contents = [item.read_bytes() for item in (artifact, *extras)]
        decoded = decode_manifest(manifest.read_bytes())
        decoded.artifacts = dict(zip(self.names, map(hash_bytes, contents), strict=True))
        return contents[0], encode_manifest(decoded), *contents[1:]


class ValidateAndPublish(PublishOutputs, frozen=True):
    kind = "validate"
    is_cacheable = True
    validator: TrackedCommand

    def run(
        self, *, artifact: FileInput, manifest: Input, extras: Sequence[Input]
    ) -> tuple[bytes, ...]:
        command = self.validator.value
        result = run_program([*command, artifact.path])
        if result.returncode:
            message = f"{os.path.basename(command[0])} rejects the artifact"
            raise Error(
                "validation", message, file=artifact.path, notes=get_error_lines(result)[:10]
            )
        return super().run(artifact=artifact, manifest=manifest, extras=extras)
