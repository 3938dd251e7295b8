"""The steps that render a preview."""

from collections.abc import Sequence

from irtools.backends.options import TargetOptions
from irtools.backends.unit import unpack_unit
from irtools.steps.base import Input, Placement, Step
from irtools.steps.records import SlotSelection
from irtools.support.records import decode_record
lazy from irtools.preview.contact_sheet import encode_contact_sheet, make_labelled_tile
lazy from irtools.preview.render import render_tile

PREVIEW_TARGET_NAME = "@preview"


class RenderTile(Step, frozen=True):
    """Evaluate one fragment over a square of coordinates, to rows of float RGB."""

    kind = "tile"
    builder_name = "IRPreview"
    options: TargetOptions
    size: int
    coordinates: list[str]
    colour: list[str]

    def run(self, *, fragment: Input, slot: Input, shared_units: Sequence[Input]) -> bytes:
        units = [
            unit.decode(unpack_unit, PREVIEW_TARGET_NAME) for unit in (fragment, *shared_units)
        ]
        selection = slot.decode(decode_record, SlotSelection)
        return render_tile(units, selection, self.options, self.size, self.coordinates, self.colour)


class ComposeContactSheet(Step, frozen=True):
    kind = "sheet"
    builder_name = "IRPreview"
    placement = Placement.BUILD_PROCESS
    is_cacheable = False
    labels: list[str]

    def run(self, *, tiles: Sequence[Input]) -> bytes:
        pairs = zip(tiles, self.labels, strict=True)
        return encode_contact_sheet(
            [tile.decode(make_labelled_tile, label) for tile, label in pairs]
        )
