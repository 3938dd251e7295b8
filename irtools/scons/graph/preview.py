"""Adds the steps of a preview: a tile for each fragment, and the contact sheet."""

import re
from typing import NamedTuple

from msgspec.structs import replace

from irtools.config.target import load_target
from irtools.diagnostics import suggest_close_match
from irtools.preview.steps import PREVIEW_TARGET_NAME, ComposeContactSheet, RenderTile
from irtools.scons.engine.scons_types import Node
from irtools.scons.graph.library import LibraryGraph
from irtools.scons.graph.variants import expand_configurations


class PreviewRequest(NamedTuple):
    path: str
    tile_size: int = 0  # in pixels; the default depends on the number of fragments
    fragment_id: str = ""


def _get_natural_sort_key(id: str) -> list[tuple[int, str]]:
    return [(int(digits or 0), rest) for digits, rest in re.findall(r"(\d{0,18})(\D*)", id)]


def _get_default_tile_size(tile_count: int) -> int:
    if tile_count == 1:
        return 512
    return 160 if tile_count <= 36 else 64


def _select_fragments(library: LibraryGraph, fragment_id: str) -> list[str]:
    inputs = library.inputs
    if fragment_id in inputs.fragments:
        return [fragment_id]
    if inputs.fragments and not fragment_id:
        return sorted(inputs.fragments, key=_get_natural_sort_key)
    message = (
        f"the library has no fragment `{fragment_id}`"
        if fragment_id
        else "the library has no fragments to preview"
    )
    help_text = suggest_close_match(fragment_id, inputs.fragments) or "list it under `fragments`"
    raise inputs.document.make_error("preview", message, "fragments", help=help_text)


def add_preview(library: LibraryGraph, request: PreviewRequest) -> Node:
    inputs, graph, config = library.inputs, library.graph, library.inputs.config
    ids = _select_fragments(library, request.fragment_id)
    first_step_index = len(graph.session.step_nodes)
    target = load_target("cpu", inputs.source_directory, graph.session.record_dependency)
    configuration = expand_configurations(config, target)[0]
    frontend = library.get_frontend(configuration)
    # The IR is already optimised. Better machine code would cost more than it saves on one tile.
    options = replace(target.options, opt=0)
    target = replace(
        configuration.target, name=PREVIEW_TARGET_NAME, options=options, link="separate", emit=[]
    )
    configuration = configuration._replace(target=target)
    if library.is_fused(configuration):
        units = frontend.add_fused_units({target.name: target}, "preview")
    else:
        units = library.add_unit_steps(frontend, configuration).units
    shared_units = units[: len(units) - len(inputs.fragments)]
    fragment_units = dict(zip(inputs.fragments, units[len(shared_units) :], strict=True))
    tile_size = request.tile_size or _get_default_tile_size(len(ids))
    step = RenderTile(options, tile_size, config.preview.coordinates, config.preview.colour)
    directory = library.steps_directory.Dir(PREVIEW_TARGET_NAME).Dir(f"tiles-{tile_size}")
    tiles = []
    for id in ids:
        unit = fragment_units[id]
        output = directory.File(unit.name + ".rgb")
        tiles.append(
            graph.add(
                step, output, fragment=unit, slot=frontend.slots[id], shared_units=shared_units
            )
        )
    library.output_records.add_preview_outputs(library.get_outputs_since(first_step_index))
    fs = graph.env.fs
    sheet = fs.File(request.path)
    graph.with_unit(sheet.get_path(fs.Top)).add(ComposeContactSheet(ids), sheet, tiles=tiles)
    library.set_directory_environment(fs.Top)
    return sheet
