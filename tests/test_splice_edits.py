"""`irtools splice` on a host that was edited or reformatted after an earlier splice."""

import argparse
import random
import re

import pytest

from irtools.cli import splice as command
from irtools.diagnostics import Error
from irtools.inplace.sections import verify_section
from irtools.inplace.text import restore_text
from irtools.workers.pool import POOL
from tests.support import tools

HOST = """\
define float @asl_shade0_(float %u) { ; the default
entry:
  br label %exit

exit:
  ret float -1.0
} ; trailing comment
  declare float @asl_shade1_(float)
"""
FRAGMENT = """\
@table = internal constant [2 x float] [float {value}, float 8.0]
declare float @measure(float)
define internal float @slot(i64 %index) noinline {{
  %address = getelementptr float, ptr @table, i64 %index
  %value = load float, ptr %address
  ret float %value
}}
define float @shade(float %u) {{
  %index = fptosi float %u to i64
  %value = call float @slot(i64 %index)
  %result = call float @measure(float %value)
  ret float %result
}}
"""
ADDITIONS = [
    "; a note\n",
    '@text = constant [3 x i8] c"; }"\n',
    "declare void @unrelated()\n",
    "define float @get_gain() {\n  br label %next\n\nnext:\n  ret float 2.0\n}\n",
]


@pytest.fixture
def splice(project, monkeypatch):
    # The command replaces `preloaded_modules`; monkeypatch restores it.
    monkeypatch.setattr(POOL, "preloaded_modules", POOL.preloaded_modules)
    host, parser = project / "host.ll", argparse.ArgumentParser()
    command.add_arguments(parser)
    options = parser.parse_args([str(project / "shaders"), str(host)])

    def run_splice(host_text=None, *, status=0):
        """Return the host's text, or the diagnostic if `status` is 1."""
        if host_text is not None:
            host.write_bytes(host_text.encode())
        if not status:
            assert command.run_command(options) == 0
            return host.read_bytes().decode()
        original = host.read_bytes()
        with pytest.raises(Error) as raised:
            command.run_command(options)
        assert host.read_bytes() == original
        return str(raised.value)

    project.write(
        {f"shaders/{fragment_id}.ll": FRAGMENT.format(value=4.0) for fragment_id in (0, 1)}
    )
    return run_splice


def remove_checksums(text):
    """Convert `text` to the format of hosts that were spliced before regions had checksums."""
    return re.sub(r"; irtools splice: checksums.*\n", "", text)


def find_insertion_offsets(text):
    """Return the offsets of the lines before which a top-level entity may be inserted."""
    pattern = r"^(?:define|declare|@|; irtools splice: )|\Z"
    return [match.start() for match in re.finditer(pattern, text, re.MULTILINE)]


def test_text_added_anywhere_is_kept(splice):
    spliced, rng = splice(HOST), random.Random(0)
    for text in (spliced, remove_checksums(spliced)):
        assert restore_text(text) == HOST
        for offset in find_insertion_offsets(text):
            for addition in ADDITIONS:
                restored = restore_text(text[:offset] + addition + text[offset:])
                assert addition in restored and restored.replace(addition, "") == HOST
    for addition in ADDITIONS:
        offset = rng.choice(find_insertion_offsets(spliced))
        spliced = splice(spliced[:offset] + addition + spliced[offset:])
    assert [spliced.count(addition) for addition in ADDITIONS] == [1] * len(ADDITIONS)
    assert splice() == spliced


def test_an_addition_keeps_the_generated_declaration_that_it_uses(splice):
    addition = "define float @f() {\n  %r = call float @measure(float 1.0)\n  ret float %r\n}\n"
    restored = restore_text(splice(HOST) + addition)
    assert restored.startswith(HOST + addition + "declare float @measure(float)")
    verify_section(restored)
    assert splice(restored).count("declare float @measure") == 1


def test_reformatting_changes_only_whitespace(splice):
    spliced = splice(HOST)
    trimmed = re.sub(r" +\n", "\n", spliced)
    assert trimmed != spliced and splice(trimmed) == spliced
    assert splice(trimmed.replace("\n", "\r\n")) == spliced.replace("\n", "\r\n")
    assert splice("\ufeff" + trimmed) == "\ufeff" + spliced
    assert restore_text(re.sub(r"(?m)^ *", "\t", spliced)).split() == HOST.split()
    assert restore_text(spliced.rstrip()) == HOST.rstrip()


def test_an_edit_of_generated_text_is_rejected_at_its_line(splice):
    spliced = splice(HOST)
    edited = spliced.replace("float 8.0", "float 9.0", 1)
    line = edited.count("\n", 0, edited.index("@irtools.0.table =")) + 1
    assert f"host.ll:{line}: error[invalid-ir]: `irtools.0.table`" in splice(edited, status=1)
    assert splice(re.sub(r"@irtools.0.table =.*\n", "", edited)) == spliced
    for replacement in ("ret float 1.0", "ret float %.result ; a note"):
        with pytest.raises(Error, match="`asl_shade0_` was generated"):
            restore_text(remove_checksums(spliced).replace("ret float %.result", replacement))


def test_missing_markers_are_rejected(splice):
    spliced = splice(HOST)
    for pattern in (r"; irtools splice replaced.*\n", r"; irtools splice: end", r"(;\|.*\n)+"):
        with pytest.raises(Error, match="missing"):
            restore_text(re.sub(pattern, "", spliced, count=1))


def test_an_error_reports_its_line_in_the_spliced_host(splice):
    text = splice(HOST) + "nonsense\n"
    assert f"host.ll:{text.count('\n')}: " in splice(text, status=1)


def test_removing_the_last_fragment_restores_the_host(project, splice):
    splice(HOST)
    for fragment_id in (0, 1):
        (project / f"shaders/{fragment_id}.ll").unlink()
    assert splice() == HOST
    assert "no .ll or .bc fragment" in splice(status=1)


def run_program(project, clang, *calls):
    arguments = "".join(f", {call}" for call in calls)
    names = {call.partition("(")[0] for call in calls}
    source = "#include <stdio.h>\nfloat measure(float x) { return x; }\n"
    source += "".join(f"float {name}(float);\n" for name in sorted(names))
    source += f'int main(void) {{ printf("{"%g " * len(calls)}"{arguments}); }}'
    project.write({"main.c": source})
    tools.run_tool(clang, "-w", "host.ll", "main.c", "-o", "program", cwd=project.directory)
    return list(map(float, tools.run_tool(str(project / "program")).split()))


def test_a_host_whose_comments_were_stripped_can_be_spliced_again(project, splice):
    splice(HOST)
    text = tools.run_tool("opt-22", "-S", "host.ll", cwd=project.directory)
    project.write({"shaders/0.ll": FRAGMENT.format(value=5.0)})
    assert splice(text) == splice()
    assert run_program(project, "clang-22", "asl_shade0_(0)", "asl_shade1_(0)") == [5, 4]
    (project / "shaders/0.ll").unlink()
    assert "still runs an earlier one" in splice(status=1)


ALIASES = """
float get_default(float u) { return -1; }
float asl_shade0_(float u) __attribute__((weak, alias("get_default")));
float asl_shade1_(float u) { return u - 2; }
float asl_shade2_(float u) __attribute__((weak, alias("get_default")));
float asl_shade3_(float u) __attribute__((weak, alias("asl_shade1_")));
float asl_shade4_(float u) __attribute__((alias("asl_shade1_")));
int get_other_type(int *p) { return 0; }
float asl_shade5_(float u) __attribute__((weak, alias("get_other_type")));
"""


@pytest.mark.parametrize(("clang", "flag"), [("clang-14", "-g"), ("clang-22", "-O0")])
def test_slots_that_are_aliases_are_spliced_independently(project, splice, clang, flag):
    project.write({"host.c": ALIASES, "shaders/5.ll": FRAGMENT.format(value=6.0)})
    original = (project / project.compile_to_ir("host.c", flag, "-w", clang=clang)).read_text()
    spliced = splice()
    calls = [f"asl_shade{fragment_id}_(0)" for fragment_id in range(6)]
    assert run_program(project, clang, *calls, "get_default(0)") == [4, 4, -1, -2, -2, 6, -1]
    assert restore_text(spliced) == original and splice() == spliced


def test_a_strong_alias_in_an_optimised_host_is_rejected(project, splice):
    caller = "float run(float u) { return asl_shade4_(u); }"
    (project / "shaders/0.ll").replace(project / "shaders/4.ll")
    (project / "shaders/1.ll").unlink()
    project.write({"host.c": ALIASES + caller}).compile_to_ir("host.c", "-O2", "-w")
    assert "error[optimised-host]" in splice(status=1)
