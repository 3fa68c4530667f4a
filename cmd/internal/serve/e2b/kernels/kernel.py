"""Runs cells in one namespace. kernel.go describes what it reads and writes."""
from __future__ import annotations

import ast
import base64
import inspect
import io
import json
import linecache
import os
import signal
import sys
import traceback
import types
import warnings
from typing import Any, Iterator

MARK = sys.argv.pop()
CELLS, STREAMS = os.fdopen(os.dup(0), "rb"), [os.fdopen(os.dup(fd), "w") for fd in (1, 2)]
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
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


def emit(record: dict[str, Any]) -> None:
    print(MARK + json.dumps(record, default=str), file=STREAMS[0], flush=True)


def display(value: Any, is_main: bool = False) -> None:
    result: dict[str, Any] = {"type": "result", "text": repr(value), "is_main_result": is_main}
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
    linecache.cache[name] = (len(code), None, code.splitlines(True), name)
    tree = compile(code, name, "exec", ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    evaluate(tree, name)
    value = evaluate(ast.Expression(last.value), name) if last else None
    if value is not None and not code.rstrip().endswith(";"):
        display(value, True)
    pyplot = sys.modules.get("matplotlib.pyplot")
    for number in pyplot.get_fignums() if pyplot else ():
        display(pyplot.figure(number))


def report(error: BaseException) -> None:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is vars(KERNEL):
        frames = frames.tb_next
    lines = traceback.format_exception(type(error), error, frames)
    emit({"type": "error", "name": type(error).__name__, "value": str(error), "traceback": "".join(lines)})


def main() -> None:
    MAIN.display = display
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
        for own in STREAMS:
            print(MARK, file=own, flush=True)


main()
