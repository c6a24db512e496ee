"""The ops that have peers, by their names on the command line."""

from collections.abc import Callable, Iterator

from harness import Problem, Setup
from ops import add, softmax_topk

OPS: dict[str, Callable[[Setup], Iterator[Problem]]] = {
    "softmax-topk": softmax_topk.problems,
    "add": add.problems,
}
