"""Runs cells in one namespace. kernel.go describes what it reads and writes."""
from __future__ import annotations

import ast
import base64
import importlib.util
import inspect
import io
import json
import linecache
import os
import re
import signal
import sys
import traceback
import types
import warnings
from typing import Any, Iterator

MARK = sys.argv.pop()
CELLS, STREAMS = os.fdopen(os.dup(0), "rb"), [os.fdopen(os.dup(fd), "w") for fd in (1, 2)]
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
for stream in (sys.stdout, sys.stderr):
    stream.reconfigure(line_buffering=True, write_through=False)  # so that a line is one message
os.environ.setdefault("MPLBACKEND", "agg")
warnings.filterwarnings("ignore", ".*(non-interactive|non-GUI backend)")
KERNEL, MAIN = sys.modules["__main__"], types.ModuleType("__main__")
sys.modules["__main__"] = MAIN
FORMATS = {"html": "_repr_html_", "markdown": "_repr_markdown_", "svg": "_repr_svg_", "latex": "_repr_latex_", "png": "_repr_png_", "jpeg": "_repr_jpeg_"}
loop: Any = None


def fields() -> Iterator[str]:
    rest = b""
    while chunk := CELLS.read1(1 << 20):
        *whole, rest = (rest + chunk).split(b"\0")
        yield from map(os.fsdecode, whole)


def flush() -> None:
    for own in (sys.__stdout__, sys.__stderr__):
        if not own.closed:
            own.flush()


def emit(record: dict[str, Any]) -> None:
    flush()
    print(MARK + json.dumps(record, default=str), file=STREAMS[0], flush=True)


def display(value: Any, is_main: bool = False) -> None:
    text = repr(value)[1:-1] if type(value) is str else repr(value)  # as E2B has it
    result: dict[str, Any] = {"type": "result", "text": text, "is_main_result": is_main}
    for name, method in FORMATS.items():
        shown = None if isinstance(value, type) else getattr(value, method, lambda: None)()
        if isinstance(shown, (str, bytes)):
            result[name] = shown if isinstance(shown, str) else base64.b64encode(shown).decode()
    kind = (type(value).__module__.partition(".")[0], type(value).__name__)
    if kind == ("pandas", "DataFrame"):
        columns = json.loads(value.T.to_json(orient="values", date_format="iso", default_handler=str))
        result["data"] = dict(zip(map(str, value.columns), columns))
    elif kind == ("matplotlib", "Figure"):
        picture = io.BytesIO()
        value.savefig(picture, format="png", bbox_inches="tight")
        result["png"] = base64.b64encode(picture.getvalue()).decode()
        if "matplotlib.pyplot" in sys.modules:
            sys.modules["matplotlib.pyplot"].close(value)
    emit(result)


def show_figures(*_: Any, **__: Any) -> None:
    pyplot = sys.modules.get("matplotlib.pyplot")
    for number in pyplot.get_fignums() if pyplot else ():
        display(pyplot.figure(number))


class PyplotFinder:
    """Replaces pyplot.show as that is imported. A backend would be named in the environment, where children cannot use it."""

    def find_spec(self, name: str, *_: Any) -> Any:
        if name != "matplotlib.pyplot":
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        load = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (load(module), setattr(module, "show", show_figures))
        return spec


def parse(code: str, name: str) -> ast.Module:
    """Takes what notebooks do: a cell that is indented as a whole, and lines of !COMMAND, %pip and %matplotlib."""
    margin = re.match(r"(?:\s*\n)?([ \t]*)", code)[1]
    lines = [line[len(margin):] if line.startswith(margin) else line for line in io.StringIO(code, None)]
    linecache.cache[name] = (len(code), None, lines.copy(), name)
    while True:
        try:
            return compile("".join(lines), name, "exec", ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        except SyntaxError as error:
            # Only a line that Python rejects is rewritten, and so none within a string.
            at = (error.lineno or 0) - 1
            magic = 0 <= at < len(lines) and re.match(r"(\s*)(?:!(.*)|%(pip\b.*)|%matplotlib\b)", lines[at])
            if not magic:
                raise
            command = magic[2] or magic[3] and f"python3 -m {magic[3]}"
            lines[at] = magic[1] + (f"_status = __import__('subprocess').call(['bash', '-c', {command!r}])\n" if command else "pass\n")


def evaluate(tree: ast.Module | ast.Expression, name: str) -> Any:
    global loop
    code = compile(tree, name, "eval" if isinstance(tree, ast.Expression) else "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    value = eval(code, vars(MAIN))
    if not code.co_flags & inspect.CO_COROUTINE:
        return value
    import asyncio

    loop = loop or asyncio.new_event_loop()
    task = loop.create_task(value)
    try:
        return loop.run_until_complete(task)
    finally:
        task.cancel()


def run(code: str, name: str) -> None:
    tree = parse(code, name)
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    evaluate(tree, name)
    value = evaluate(ast.Expression(last.value), name) if last else None
    if value is not None and not code.rstrip().endswith(";"):
        display(value, True)
    show_figures()


def report(error: BaseException) -> None:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is vars(KERNEL):
        frames = frames.tb_next
    lines = traceback.format_exception(type(error), error, frames)
    emit({"type": "error", "name": type(error).__name__, "value": str(error), "traceback": "".join(lines)})


def main() -> None:
    MAIN.display = display
    sys.meta_path.insert(0, PyplotFinder())
    stream = fields()
    for count in range(1, sys.maxsize):
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        variables = dict(field.split("=", 1) for field in iter(stream.__next__, ""))
        code = next(stream, None)
        if code is None:
            return
        before = {name: os.environ.get(name) for name in variables}
        os.environ.update(variables)
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            run(code, f"<cell {count}>")
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        except BaseException as error:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            report(error)
        for name, value in before.items():
            os.environ.pop(name, None) if value is None else os.environ.update({name: value})
        flush()
        for own in STREAMS:
            print(MARK, file=own, flush=True)


main()
