"""Files that hold several programs: which there are, and which one `load` takes."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import irrun
from irrun._formats import parts
from irrun._formats.text.sections import sections
from text.pastes import HLO, MLIR, X, function, module

BROKEN = function("broken").replace("%arg0, %arg0", "%arg0, §")
CALLER = function("main").replace("stablehlo.add %arg0, %arg0 :", "call @helper(%arg0) : (tensor<3xf32>) ->")
HELPER = function("helper", "multiply", "private ")


def dump(subject, text):
    return f"// -----// IR Dump {subject} //----- //\n{text}\n"


LOG = (
    dump("Before Inliner (inline)", module(CALLER, HELPER))
    + dump("After CSE (cse)", module(function("main", "subtract")))
    + dump("After Canonicalizer (canonicalize)", HELPER)
    + dump("After Other (other)", CALLER)
)


def first_op(program):
    return program.nodes[0].op.removeprefix("stablehlo.")


@pytest.mark.parametrize(
    ("header", "facts"),
    [
        ("// -----// IR Dump After CSE (cse) //----- //", (False, "CSE", "cse", False)),
        ("// -----// IR Dump Before CSE (cse) ('func.func' operation: @f) //----- //", (True, "CSE", "cse", False)),
        ("// -----// IR Dump After Fold Failed (a-b) //----- //", (False, "Fold", "a-b", True)),
        ("// -----// IR Dump After FoldPass Failed: a-b{x=1 y=(2)} //----- //", (False, "FoldPass", "a-b", True)),
        ("// -----// IR Dump After mlir::{anonymous}::X () //----- //", (False, "mlir::{anonymous}::X", "", False)),
        ("// *** IR Dump Before CSE ***", (True, "CSE", "", False)),
        ("*** IR Dump After CSE Failed *** ('func' operation: @f)", (False, "CSE", "", True)),
    ],
)
def test_a_header_gives_its_facts(header, facts):
    (section,) = sections(f"{header}\n{MLIR}", "f")
    assert (section.dump.before, section.dump.name, section.dump.argument, section.dump.failed) == facts
    assert (section.source.first_line, section.source.text) == (2, MLIR)


def test_a_log_gives_its_last_whole_program_and_says_so():
    program = irrun.load(LOG)
    assert (first_op(program), program.title) == ("subtract", "IR Dump After CSE (cse)")
    assert "section 2 of 4" in program.notes[-1]
    assert [each.entry.name for each in irrun.load_all(LOG)] == ["main", "main", "helper", "main"]


def test_a_log_gives_the_dump_of_a_failure():
    assert irrun.load(LOG.replace("Canonicalizer", "Canonicalizer Failed")).entry.name == "helper"


@pytest.mark.parametrize("header", ["// -----// IR Dump After B (b) //----- //\n", "\n"], ids=["header", "bare"])
def test_a_dump_that_was_cut_short_does_not_take_the_next_with_it(header):
    cut, whole = irrun.load_all(MLIR[: MLIR.index("stablehlo.add") + 5] + header + module(function("main")))
    assert "cut short" in cut.notes[0]
    assert (first_op(whole), whole.notes) == ("add", ())


@pytest.mark.parametrize(
    ("entry", "title"),
    [
        ("inline", "Inliner"),
        ("--cse", "CSE"),
        ("Other", "Other"),
        ("@helper", "Canon"),
        (0, "Inliner"),
        ("2", "Canon"),
        (-1, "Other"),
    ],
)
def test_entry_takes_a_pass_a_function_or_a_position(entry, title):
    assert title in irrun.load(LOG, entry=entry).title


@pytest.mark.parametrize(
    ("entry", "message"),
    [("nope", "Functions: main, helper. Passes: inline, cse,"), (4, "from 0 to 3"), (1.5, "not a float")],
)
def test_an_unknown_entry_says_what_there_is(entry, message):
    with pytest.raises(irrun.IrrunError, match=message):
        irrun.load(LOG, entry=entry)


def test_splits_give_main_or_else_the_first():
    text = "// RUN: x\n// -----\n" + function("a") + function("b") + "// -----\nmodule {\n}\n// -----\n" + function("c")
    assert [each.entry.name for each in irrun.load_all(text)] == ["a", "b", "c"]
    assert irrun.load(text).entry.name == "a"
    assert irrun.load(text + "// -----\n" + function("main")).entry.name == "main"


def test_load_parses_only_the_section_that_it_takes(monkeypatch):
    read, lines = parts._read, []
    monkeypatch.setattr(parts, "_read", lambda section: lines.append(section.source.first_line) or read(section))
    assert irrun.load("// -----\n".join([BROKEN, function("f"), BROKEN]), entry="f").entry.name == "f"
    assert lines == [6]


def test_a_section_that_cannot_be_read_does_not_lose_the_others():
    with pytest.warns(UserWarning, match=r"Left out 1 program.*\n<text>:7:"):
        programs = irrun.load_all("// -----\n".join([function("a"), BROKEN, function("b")]))
    assert [each.entry.name for each in programs] == ["a", "b"]
    with pytest.raises(irrun.IrrunError, match="<text>:2:"):
        irrun.load_all(BROKEN)


@pytest.mark.parametrize("text", [MLIR, HLO], ids=["mlir", "hlo"])
@pytest.mark.parametrize("between", ["", "\n", "and after the change:\n"])
def test_modules_that_follow_one_another_are_sections(text, between):
    assert [section.source.text.strip() for section in sections(text + between + text, "f")] == [text.strip()] * 2


def test_arguments_go_to_the_programs_that_they_fit():
    text = function("a") + function("b").replace("3x", "4x")
    assert [each.inputs_generated for each in irrun.load_all(text, X)] == [False, True]
    with pytest.raises(irrun.IrrunError, match=r"must be f32\[3\]"):
        irrun.load_all(text, X[:2])


def test_dumps_of_a_real_compiler(tmp_path):
    if not (tool := shutil.which("iree-opt", path=Path(sys.executable).parent)):
        pytest.skip("iree-base-compiler is not installed")
    command = [
        tool,
        "-",
        "--inline",
        "--cse",
        "--mlir-print-ir-after-all",
        "--mlir-print-debuginfo",
        "-o",
        tmp_path / "out",
    ]
    log = subprocess.run(command, input=module(CALLER, HELPER), capture_output=True, text=True, check=True).stderr
    assert len(irrun.load_all(log)) == log.count("IR Dump")
    assert first_op(irrun.load(log)) == first_op(irrun.load(log, entry="inline")) == "multiply"
    assert irrun.run(log, X).outputs[0].tolist() == [1, 4, 9]
