"""A graph attribute, as a function from its inputs to its outputs."""

from ...ir.graph import Node, require
from .bodies import graph_body
from .call import OnnxCall


class Subgraph:
    def __init__(self, call: OnnxCall, attribute: str) -> None:
        self.graph = call.attribute(attribute)
        require(self.graph, f"its attribute {attribute} is missing")
        self._call, self._body = call, graph_body(self.graph, call.detail.context)

    def run(self, *arguments: Node) -> list[Node]:
        return self._call.run(self._body, self._named(arguments))

    def try_run(self, *arguments: Node) -> list[Node] | None:
        return self._call.try_run(self._body, self._named(arguments))

    def _named(self, arguments: tuple[Node, ...]) -> dict[str, Node]:
        return dict(zip((value.name for value in self.graph.input), arguments, strict=False))
