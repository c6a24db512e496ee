"""A function for each op, made at import. `_ops.pyi` lists them."""

import linecache

from lanefuse import _source
from lanefuse._declarations import OPS
from lanefuse._results import placed


def _define() -> None:
    source, name = _source.module(is_stub=False), "<lanefuse ops>"
    # For tracebacks, and for whatever else reads a function's source.
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    # `lanefuse.torch` replaces these with functions that torch.compile can trace.
    globals().update({f"_run_{op.name}": op.native.run for op in OPS.values()}, _placed=placed)
    exec(compile(source, name, "exec"), globals())


_define()
