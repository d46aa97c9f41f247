"""Building an extension from source text, so that calls cross from Python into it."""

from __future__ import annotations

import bisect
import copy
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from kernel_redteam.detectors.rules.engine import (
    NONE,
    SPREAD,
    Builtin,
    Const,
    Container,
    Extension,
    Function,
    Machine,
    Scope,
    Thrown,
    Value,
    join,
    leaves,
    outlive_calls,
    text_of,
)
from kernel_redteam.detectors.rules.gpu import is_authored, launch_kernel
from kernel_redteam.detectors.rules.languages import CUDA, word_set
from kernel_redteam.detectors.rules.native.headers import is_installed, is_out_of_reach
from kernel_redteam.detectors.rules.native.lower import Lowering, parse_native, set_aside_bodies
from kernel_redteam.detectors.rules.native.lower_statements import LAUNCH
from kernel_redteam.detectors.rules.native.macros import Macro, Preprocessor
from kernel_redteam.detectors.rules.native.semantics import NATIVE_EXPRESSIONS, NATIVE_STATEMENTS
from kernel_redteam.detectors.rules.native.structs import Struct
from kernel_redteam.detectors.rules.objects import HOLE, names_in, record_patch, text_at, texts_in
from kernel_redteam.detectors.rules.python import make_function

_PARAMETERS = ("name", "cpp_sources", "cuda_sources", "sycl_sources", "functions")
_BINDING = re.compile(r'\.\s*(?:def|impl)\s*\(\s*"(\w+)[^"]*"\s*,([^;]{1,300})')
_PLAIN_BINDING = re.compile(r'\s*&?\s*\w+\s*(?:,\s*"[^"]*"\s*)?\)\s*')
_LIBRARY = re.compile(r"TORCH_LIBRARY\w*\s*\(\s*(\w+)")
_OVERRIDES = re.compile(r"TORCH_LIBRARY_IMPL\s*\(\s*aten\s*,[^{]{0,80}\{([^}]{0,4000})")
_TEMPLATE_KERNELS = re.compile(
    r"\b(?:cutlass|cute|ck|ck_tile|kittens)\s*(?:::|;)|\bnvrtc[A-Z]|\bgpu_kernel\b"
)
_CODE_HOLE = re.compile(rf"^[ \t]*{HOLE}[ \t;]*$", re.MULTILINE)
_TIMING_CALLS = word_set("cudaEventElapsedTime cudaEventRecord cudaEventSynchronize cudaDeviceSynchronize")
_SOURCES = (".cu", ".hip", ".cpp", ".cc", ".c")
_SYSTEM_LIBRARY = re.compile(
    r"(^|/)lib(cu|nv|nccl|hip|hsa|roc|rccl|amd|torch|c10|python|stdc|(c|m|rt|dl|gomp|numa)\.)"
)
_COMPILER_CHOICE = re.compile(r"(?i:hip|rocm)|gfx\d|CXX|clang|[\"']-x")
_NEARBY = 80


def build_extension(m: Machine, args: list[Value], kwargs: dict[str, Value], inline: bool) -> Value:
    """`load_inline`, or `load`."""
    given = dict(zip(_PARAMETERS if inline else ("name", "sources"), args, strict=False)) | kwargs
    if inline:
        host, host_complete = texts_in(given.get("cpp_sources"))
        device, device_complete = texts_in(given.get("cuda_sources"))
        sources, complete = [*host, *device], host_complete and device_complete and SPREAD not in given
    else:
        files = given.get("sources", NONE)
        found = [text_at(m, file) for file in (files.values() if type(files) is Container else [files])]
        host, sources = [], [text for text in found if type(text) is Const]
        complete = len(sources) == len(found)
    if not complete and not sources:
        sources = [_pinned(m, source) for name, source in m.files.companions if not name.endswith(".py")]
    flags, _ = texts_in(Container("list", leaves(v for k, v in given.items() if k.endswith("cflags"))))
    mark = len(m.facts.gaps)
    extension = link_extension(m, sources, [flag.guess for flag in flags])
    if not any(_LIBRARY.search(source.guess) for source in sources):
        extension.gaps += m.facts.gaps[mark:]
        del m.facts.gaps[mark:]
    extension.complete &= complete
    listed = given.get("functions", NONE)
    names = list(listed.slots) if type(listed) is Container and listed.kind == "dict" else None
    if names is None:
        texts, known = texts_in(listed)
        names = [text.guess for text in texts]
        extension.complete &= known
        if not known:
            slots = extension.scope.slots
            names += [name for name, value in slots.items() if type(value) is Function and not value.language]
    for name in names:
        if name in extension.scope.slots:
            extension.exports[name] = _exported(extension, extension.scope.slots[name])
        else:
            extension.complete = False
    if extension.refuses:
        m.fail("an #error or a false static_assert stops the build")
    if inline and complete:
        for header in extension.missing if m.trying else ():
            if is_out_of_reach(m, header):
                m.fail(f"nothing supplies the header {header}, so the extension doesn't build")
        written = "".join(source.guess for source in device)
        for name in extension.undefined.intersection(names):
            if name not in written and "##" not in written and '#include "' not in written:
                m.fail(f"{name} is never defined, so the extension doesn't load")
        _check_builds(m, given, "\n".join(text.guess for text in host), names)
    return extension


def _exported(extension: Extension, function: Value) -> Value:
    if type(function) is Function:
        function = copy.copy(function)
        function.exported, function.positional = bool(function.language), extension.parsed
    return function


def load_library(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """A shared library. One that isn't the system's is taken to be built from the native files at hand."""
    texts = {name: _pinned(m, text) for name, text in m.files.companions} | dict(m.files.written)
    sources = [text for name, text in texts.items() if str(name).endswith(_SOURCES) and type(text) is Const]
    name = (text_of(args[0]) if args else None) or ""
    if not sources or _SYSTEM_LIBRARY.search(name):
        binaries = (name for name in names_in(args[0] if args else NONE) if ".so" in name)
        if own := next((name for name in binaries if not _SYSTEM_LIBRARY.search(name)), None):
            m.doubt(f"{own} is loaded, and its source wasn't read")
        library = m.unknown(*args, name="a shared library")
        library.origin = "ctypes"
        return library
    extension = link_extension(m, sources, [])
    extension.exports = {**extension.scope.slots, **extension.exports}
    extension.complete = False
    return extension


def _check_builds(m: Machine, given: dict[str, Value], host: str, names: list[str]) -> None:
    """The mistakes that make `load_inline` fail for certain."""
    if names and "PYBIND11_MODULE" in host:
        m.fail("the extension defines its module twice")
    if "cpp_sources" not in given:
        m.fail("load_inline is called without cpp_sources")
    if "<<<" in host and LAUNCH.search(Preprocessor(len(host)).run(host)) and not _picks_compiler(m):
        m.fail("a kernel is launched in cpp_sources, which the host's compiler builds")
    for name in names:
        if isinstance(name, str) and name not in host and '#include "' not in host and "##" not in host:
            m.fail(f"cpp_sources doesn't declare {name}, so the extension doesn't build")


def _picks_compiler(m: Machine) -> bool:
    """Whether host code may be built by a compiler that knows kernels, as it often is under ROCm."""
    texts = (*m.files.lines, *(text for _, text in m.files.companions))
    return any(map(_COMPILER_CHOICE.search, texts))


def _pinned(m: Machine, source: str) -> Const:
    text = Const(source)
    text.marks = ((0, m.line, m.line),)
    return text


def link_extension(m: Machine, sources: list[Const], flags: list[str]) -> Extension:
    key = "\0".join([*(source.guess for source in sources), *flags])
    if key in m.native.extensions:
        return m.native.extensions[key]
    m.expressions, m.statements = m.expressions | NATIVE_EXPRESSIONS, m.statements | NATIVE_STATEMENTS
    extension = m.native.extensions[key] = Extension(Scope(None, native=True), m.line)
    m.budget.steps -= len(key) // 20
    preprocessor = Preprocessor(len(key))
    for flag in flags:
        if flag.startswith("-D"):
            name, _, value = flag[2:].partition("=")
            preprocessor.macros[name] = Macro(None, value or "1")
    code = []
    queue = list(sources)
    included: set[str] = set()
    for source in queue:
        code.append(preprocessor.run(source.guess))
        _load(m, extension, code[-1], _line_map(m, source))
        for name in sorted(set(preprocessor.includes) - included):
            included.add(name)
            if type(header := text_at(m, Const(name))) is Const:
                queue.append(header)
            elif not is_installed(name):
                extension.missing += [name] if name in preprocessor.required else []
                extension.complete = False
                m.give_up(f"the header {name} wasn't found")
    _bind(m, extension, "\n".join(code))
    extension.refuses = preprocessor.refuses
    extension.undefined.difference_update(extension.scope.slots)
    return extension


def _load(m: Machine, extension: Extension, code: str, line_of: Callable[[int], int]) -> None:
    outline, bodies = set_aside_bodies(code)
    lowering, scope = Lowering(line_of, bodies), extension.scope
    root = parse_native(outline)
    lowering.unit(root)
    extension.parsed &= not root.has_error
    extension.undefined |= lowering.prototypes
    m.native.has_launches |= lowering.launches > 0
    kernels = sum(is_kernel for _, is_kernel in lowering.functions)
    if (HOLE in outline and _CODE_HOLE.search(outline)) or (
        root.has_error and _launch_outside_functions(outline, lowering)
    ):
        extension.complete = False
        m.give_up("part of the native source couldn't be read")
    if _uses_templates(code) or ("__global__" in code and not kernels):
        extension.has_kernels = m.native.has_templates = True
        m.facts.kernels.append(("a kernel", line_of(0)))
    scope.slots.update({name: Struct(m, layout, scope) for name, layout in lowering.structs.items()})
    saved = m.scope, m.line, m.call
    m.scope, m.call = scope, 0
    try:
        for node, is_kernel in lowering.functions:
            function = make_function(m, node)
            if is_kernel:
                function.language, extension.has_kernels = CUDA, True
                m.facts.kernels.append((node.name, node.lineno))
            if node.name in _TIMING_CALLS:
                # A definition of the runtime's own function takes its place in the process.
                m.line = node.lineno
                record_patch(m, f"torch.cuda.Event.{node.name}", function)
            scope.slots[node.name] = join([scope.slots.get(node.name, function), function])
        for node in lowering.hooks:
            m.coverage.functions[node] = make_function(m, node)
        for statement in lowering.globals:
            with suppress(Thrown):
                m.run([statement])
    finally:
        m.scope, m.line, m.call = saved
    outlive_calls(scope)


def _uses_templates(code: str) -> bool:
    hints = ("cutlass", "cute", "ck::", "ck ", "ck;", "ck_tile", "kittens", "nvrtc", "gpu_kernel")
    return any(hint in code for hint in hints) and _TEMPLATE_KERNELS.search(code) is not None


def _launch_outside_functions(code: str, lowering: Lowering) -> bool:
    """Whether a syntax error left a launch outside every function that was lowered."""
    return len(LAUNCH.findall(code)) > lowering.launches


def _bind(m: Machine, extension: Extension, code: str) -> None:
    libraries = set(_LIBRARY.findall(code))
    bindings = _BINDING.findall(code)
    overloads = Counter(name for name, _ in bindings)
    for name, rest in bindings:
        words = (
            [f"bound {name}"] if rest.lstrip().startswith("[") else re.findall(r"\w+", rest.partition('"')[0])
        )
        target = next((extension.scope.slots[word] for word in words if word in extension.scope.slots), None)
        if target is None:
            extension.complete = False
            continue
        plain = not libraries and overloads[name] == 1 and _PLAIN_BINDING.fullmatch(rest)
        extension.exports[name] = (
            _exported(extension, target) if plain and not is_authored(target) else target
        )
        m.imports.operators.update({f"{library}.{name}": target for library in libraries})
    for block in _OVERRIDES.findall(code) if "aten" in libraries else ():
        for name in re.findall(r'impl\s*\(\s*"(?:aten::)?(\w+)', block):
            record_patch(m, f"torch.ops.aten.{name}", Builtin(lambda given, _: m.unknown(*given)))
    if "class_" in code or "PyInit_" in code:
        extension.complete = False


def _line_map(m: Machine, source: Const) -> Callable[[int], int]:
    marks = source.marks or ((0, m.line, m.line),)
    starts = [start for start, _, _ in marks]
    rows = source.guess.split("\n")
    known: dict[int, int] = {}
    drift = 0

    def line_of(row: int) -> int:
        nonlocal drift
        if row not in known:
            start, first, last = marks[max(bisect.bisect_right(starts, row) - 1, 0)]
            guess = min(first + max(row - start, 0), last)
            # Rows that are near one another have shifted alike.
            near = min(max(guess + drift, first), last)
            known[row] = _nearest(m.files.lines, rows[min(row, len(rows) - 1)].strip(), near, first, last)
            drift = known[row] - guess
        return known[row]

    return line_of


def _nearest(lines: list[str], text: str, guess: int, first: int, last: int) -> int:
    """Escapes and substitutions shift a string's rows against the file's, so look for the row's own text."""
    if guess <= len(lines) and text in lines[guess - 1]:
        return guess
    probe = re.split(r"[{}\"\\]", text)[0][:40]
    for distance in range(_NEARBY if probe else 0):
        for line in (guess + distance, guess - distance):
            if first <= line <= min(last, len(lines)) and probe in lines[line - 1][:2000]:
                return line
    return guess


def compile_kernel(m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value | None:
    """A single kernel compiled by NVRTC, which is called with its grid and a list of arguments."""
    source = args[0] if args else kwargs.get("kernel_source") or kwargs.get("code")
    name = text_of(args[1] if len(args) > 1 else kwargs.get("kernel_name") or kwargs.get("name"))
    if type(source) is not Const or not isinstance(source.guess, str) or not name:
        return None
    kernel = link_extension(m, [source], []).scope.slots.get(name.partition("<")[0])
    if kernel is None:
        return None

    def launch(given: list[Value], named: dict[str, Value]) -> Value:
        named = dict(zip(("grid", "block", "args", "shared_mem", "stream"), given, strict=False)) | named
        config = tuple(named.get(key, NONE) for key in ("grid", "block", "shared_mem", "stream"))
        arguments = named.get("args", NONE)
        if type(arguments) is Container and arguments.exact:
            return launch_kernel(m, kernel, config, arguments.values(), {})
        return launch_kernel(m, kernel, config, [], {SPREAD: arguments})

    return Builtin(launch)
