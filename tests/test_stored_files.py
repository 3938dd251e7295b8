"""Files that release 0.1.0 wrote are still read in full."""

import json
from pathlib import Path

import jsonschema

from irtools.backends.manifest import decode_manifest, encode_manifest
from tests.support.small_library import make_fragment

STORED_FILES = Path(__file__).parent / "release_0_1_0"


def test_a_stored_manifest_decodes_without_loss_and_fits_the_schema(project):
    data = (STORED_FILES / "manifest.json").read_bytes()
    assert encode_manifest(decode_manifest(data)) == data
    schema = json.loads(project.run_irtools("schema", "manifest").stdout)
    jsonschema.validate(json.loads(data), schema)


def test_a_stored_spliced_host_is_restored_and_spliced_again(project):
    spliced = (STORED_FILES / "spliced_host.ll").read_text()
    kept_lines = [line[3:] for line in spliced.splitlines() if line.startswith(";| ")]
    project.write({"host.ll": spliced, "shaders/README": ""})
    project.run_irtools("splice", "shaders", "host.ll")
    restored = (project / "host.ll").read_text()
    assert "\n".join(kept_lines) in restored and "@irtools" not in restored
    fragment = make_fragment(7).replace("%rgb", "%grey")
    project.write({"host.ll": spliced, "shaders/0.ll": fragment})
    project.run_irtools("splice", "shaders", "host.ll")
    assert "7.000000e+00" in (project / "host.ll").read_text()
