"""Whatever surrounds or interrupts the IR, the program is the same, and an error has the place that the user sees."""

import html
import json
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import irrun
from irrun._formats.text.sections import sections
from text.pastes import HLO, LANGUAGES, MLIR, X, Y, function, module

DIAGNOSTIC = """\
C:\\My Models\\m.mlir:5:10: error: failed to legalize operation 'stablehlo.cosine' {
    %7 = stablehlo.cosine %6 : tensor<3xf32>
         ^
m.mlir:5:10: note: see current operation:
%9 = "stablehlo.reduce"(%7, %8) <{dimensions = array<i64: 0>}> ({
^bb0(%a: tensor<f32>, %b: tensor<f32>):
  "stablehlo.return"(%a) : (tensor<f32>) -> ()
}) : (tensor<3xf32>, tensor<f32>) -> tensor<f32>
"""
LOG = """\
2025-01-02 03:04:05.678: W external/xla/service.cc:12] Something is slow (
I0102 03:04:05.678901  1234 cpu_client.cc:349] TfrtCpuClient created.
WARNING:jax._src.xla_bridge:No GPU found, falling back to CPU {
[INFO] compiling
/home/me/run.py:3: UserWarning: it's "deprecated
"""
TRACEBACK = """\
Traceback (most recent call last):
  File "run.py", line 3, in <module>
    y = f(x)
        ^^^^
jax.errors.JaxRuntimeError: INTERNAL: the module {main} failed
"""


def prefixed(prefix):
    return lambda text: "".join(prefix.format(n) + line for n, line in enumerate(text.splitlines(True), 1))


def interleaved(noise):
    return lambda text: "".join(line + noise for line in text.splitlines(True))


# These keep each character of the IR on a line and in a column of the paste.
PLACED = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "no-break spaces": lambda text: text.replace("  ", "\u00a0\u00a0").replace(" = ", "\u00a0=\u202f"),
    "indented": prefixed("    "),
    "quoted": lambda text: "On Monday you wrote:\n" + prefixed("> ")(text) + "\nThanks!\n",
    "quoted twice": prefixed("> > "),
    "numbered": prefixed("{:6}\t"),
    "pytest": prefixed("E       "),
    "ci": prefixed("2025-01-02T03:04:{:02}.1234567Z "),
    "gh run view": prefixed("build\tRun tests\t2025-01-02T03:04:{:02}.1234567Z "),
    "glog": prefixed("I0102 03:04:05.{:06} 140 hlo_pass_pipeline.cc:88] "),
    "tensorflow": prefixed("2025-01-02 03:04:05.{:06}: I xla/service/dump.cc:88] "),
    "logged once": lambda text: (
        LOG + "INFO:root:The module is: " + text.removeprefix("<\n  ").replace("ir_v", "<ir_v") + LOG
    ),
    "ci with logs": lambda text: prefixed("2025-01-02T03:04:05Z ")(interleaved(LOG)(text)).replace(
        "<\n", "<ir_version: 8,\n", "ir_v" in text
    ),
    "fenced": lambda text: f"This module fails (see `module {{ ... }}`):\n\n```mlir\n{text}```\n\n- why?\n",
    "fence on its last line": lambda text: f"```\n{text.rstrip()}```\nWhy?",
    "fence after code": lambda text: f"```python\nimport jax\nx = f(y)\nd = {{\n```\n~~~\n{text}~~~\n",
    "shell": lambda text: f"me@box:~$ cat m.mlir\n{text}me@box:~$ iree-opt m.mlir\n{TRACEBACK}",
    "logs around": lambda text: LOG + text + LOG + "done in 3 s\n",
    "diagnostics around": lambda text: DIAGNOSTIC + text + DIAGNOSTIC,
    "diagnostics between": lambda text: text[:20] + interleaved(DIAGNOSTIC + LOG)(text[20:]),
    "triple quotes": lambda text: f'import jax\nir = r"""{text.rstrip()}"""\nrun(ir)\n',
    "triple quotes apart": lambda text: f"run('''\n{text}''', x)\n",
    "raw string of C++": lambda text: (
        f'TEST_F(A, B) {{\n  const char* hlo = R"(\n{text.rstrip()})";\n  Run(hlo);\n}}\n'
    ),
}
OTHERS = {
    "colours": lambda text: "".join(f"\x1b[1;31m{line}\x1b[0m\n" for line in text.splitlines()),
    "colours as cat -v shows them": prefixed("^[[0m^[[1m"),
    "colours as Python shows them": prefixed("\\033[1m"),
    "zero width": lambda text: text.replace("(", "\u200b(", 2),
    "repr": lambda text: f"In [3]: f.as_text()\nOut[3]: {text!r}\n",
    "json": lambda text: json.dumps({"ir": text, "n": 1}),
    "html": lambda text: f'<pre><code class="x">{html.escape(text)}</code></pre>',
    "utf-8 with a stray byte": lambda text: b"caf\xe9\n" + text.encode(),
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-le"),
    "utf-16, big end first": lambda text: text.encode("utf-16-be"),
}


@pytest.mark.parametrize("form", [*PLACED, *OTHERS])
@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.filterwarnings("error")
def test_every_form_gives_the_program(language, form):
    (program,) = irrun.load_all({**PLACED, **OTHERS}[form](LANGUAGES[language]), X)
    assert (program.format, program.notes) == (language, ())
    assert irrun.run(program).outputs[0].tolist() == Y


@pytest.mark.parametrize("form", PLACED)
@pytest.mark.parametrize(("text", "good"), [(MLIR, "%0, %arg0"), (HLO, "s, x)")], ids=["mlir", "hlo"])
def test_a_syntax_error_keeps_its_line_and_column(text, good, form):
    paste = PLACED[form](text.replace(good, "§" + good))
    with pytest.raises(irrun.IrrunError) as caught:
        irrun.load(paste)
    assert paste.splitlines()[caught.value.line - 1][caught.value.column - 1] == "§"


@pytest.mark.parametrize("line", ["This line is not IR", "    ?? oops", "  %5 = = 3", "    it's }"])
def test_an_unknown_line_inside_a_function_is_an_error(line):
    with pytest.raises(irrun.IrrunError, match=r"<text>:[78]:"):
        irrun.load("Look:\n" + MLIR.replace("    %1 =", f"{line}\n    %1 ="))


@pytest.mark.parametrize("text", LANGUAGES.values(), ids=LANGUAGES)
def test_clean_text_reaches_the_reader_as_it_is(text):
    assert [section.source.text for section in sections(text, "f")] == [text]


def test_string_literals_keep_their_characters():
    literal = '"a\u00a0b\u200b &lt; ^[[1m \\033[0m {\\n\\n // -----// IR Dump After X ``` f.py:1:2: error: x"'
    text = MLIR.replace('"a {b} // c"', literal)
    assert [section.source.text for section in sections(text, "f")] == [text]


def test_a_signature_may_run_over_lines():
    text = function("f").replace("(%arg0: tensor<3xf32>) ", "(\n%arg0: tensor<3xf32>\n)\n").replace(" {", "\n{")
    assert irrun.run("Here:\n" + text, X).outputs[0].tolist() == [2, 4, 6]


def test_what_a_diagnostic_prints_is_the_ir_if_nothing_else_is():
    with pytest.warns(UserWarning, match="excerpt"):
        assert [node.op for node in irrun.load(DIAGNOSTIC).nodes] == ["stablehlo.reduce"]
    with pytest.warns(UserWarning, match="excerpt"):
        assert [node.op for node in irrun.load(DIAGNOSTIC.partition("m.mlir:5:10: note")[0]).nodes] == [
            "stablehlo.cosine"
        ]


def test_a_module_is_preferred_to_an_op_that_the_prose_shows():
    text = f"This op:\n\n    %3 = stablehlo.sine %2 : tensor<3xf32>\n\nfails in\n\n{function('f')}"
    assert irrun.load(text).entry.name == "f"
    assert len(irrun.load_all(text)) == 2


def test_lines_left_out_of_a_function_are_reported():
    with pytest.warns(UserWarning, match="left out at line 6"):
        program = irrun.load(MLIR.replace("    %1 =", "    ...\n    %1 ="))
    assert len(program.nodes) == 2


@pytest.mark.parametrize(
    "after", ["", "Segmentation fault (core dumped)\n #0 0x7f (libx.so)\n", "```\nAny idea?\n", LOG]
)
def test_text_that_is_cut_short_gives_one_warning(after):
    with pytest.warns(UserWarning, match="line 6") as caught:
        program = irrun.load(MLIR[: MLIR.index("tensor<3xf32> loc(#loc2)") + 3] + "\n" + after)
    assert len(caught) == 1
    assert program.nodes[0].op == "stablehlo.multiply"


@pytest.mark.parametrize("text", ["", "\n\n", "Dear all,\nthe module fails.\n", "a,b\n1,2\n", TRACEBACK, "module {\n"])
def test_what_is_no_ir_says_so(text):
    with pytest.raises(irrun.IrrunError, match=r"no IR was found|it is empty"):
        irrun.load(text.encode())


@pytest.mark.parametrize("text", ["module {}", "module {\n}\n", "module @m attributes {a = 1} {\n}\n"])
def test_an_empty_module_counts_as_a_dump_or_where_there_is_no_other_ir(text):
    program = irrun.load(text)
    assert (program.nodes, program.notes, irrun.run(program).outputs) == ((), (), [])
    assert program.to_text().split() == text.split() and "<svg" in program.to_svg()
    assert len(irrun.load_all(f"It gives\n```\n{text}\n```\nfor\n```\n{MLIR}```\n")) == 1
    log = f"// -----// IR Dump Before SymbolDCE //----- //\n{MLIR}// -----// IR Dump After SymbolDCE //----- //\n{text}"
    assert [len(each.nodes) for each in irrun.load_all(log)] == [2, 0]
    assert len(irrun.load(log).nodes) == 2


@pytest.mark.parametrize(
    "unit",
    ['"\\', "{", "(", "a.", "a (", "%a, ", "/*", "> ", "^[", "&lt", "IR Dump ", "1:", " ", "\u00a0", "x\t", "<\n"],
)
def test_long_runs_do_not_make_patterns_backtrack(unit):
    """Quadratic time would take hours."""
    run = unit * (2_000 if "\n" in unit else 200_000)
    (section,) = sections(f"Look:\n{run}\n```\n" + module(function("f")).replace("  return", f"{run}\n  return"), "f")[
        -1:
    ]
    assert section.language == "mlir"


_PIECES = [line for text in (*LANGUAGES.values(), DIAGNOSTIC, LOG) for line in text.splitlines(True)]
_PIECES += ["```\n", "...\n", "// -----\n", "// -----// IR Dump After X (x) //----- //\n", "> ", '"""', "\\n", "}", "{"]


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(st.sampled_from(_PIECES), max_size=25), st.integers(0, 30))
def test_any_jumble_gives_programs_or_an_irrun_error(pieces, cut):
    text = "".join(pieces)
    text = text[: len(text) - cut] + "\n"
    for section in sections(text, "f"):
        if section.source.file == "f":  # Every character that is kept stands where it stood.
            originals = text.split("\n")[section.source.first_line - 1 :]
            for kept, original in zip(section.source.text.split("\n"), originals, strict=False):
                assert all(ours in (" ", theirs) for ours, theirs in zip(kept, original, strict=False))
    if "ir_version" not in text and "=>" not in text:  # ONNX's parser has tests of its own, and is slow to start.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                assert irrun.load_all(text)
            except irrun.IrrunError as error:
                assert str(error)
