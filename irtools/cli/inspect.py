"""irtools inspect"""

import argparse
import json

from irtools.cli import build

add_arguments = build.add_arguments


def run_command(options: argparse.Namespace) -> int:
    options.silent = True
    result = build.run_build(options)
    paths = [path for paths in result.artifacts.values() for path in paths]
    if not paths:
        return 1
    manifest = json.loads(paths[1].read_bytes())
    print("slots")
    for slot_id, slot in manifest["slots"].items():
        print(f"  {slot_id:<16} {slot['fragment'] or '(its default body)'}")
    print("kernels" if manifest["kernels"] else "exports")
    for kernel in manifest["kernels"]:
        parameters = [
            f"{a['space']} {a['type']} {a['name']}".removeprefix("private ").strip()
            for a in kernel["arguments"]
        ]
        line = f"  {kernel['name']}({', '.join(parameters)})"
        if kernel["local_memory"]:
            line += f", {kernel['local_memory']} bytes of local memory"
        print(line)
    for name, signature in manifest["exports"].items():
        print(f"  {name}: {signature}")
    print("artifacts")
    for path in paths:
        print(f"  {path.stat().st_size:>10,} bytes  {path.parent.name}/{path.name}")
    return 0
