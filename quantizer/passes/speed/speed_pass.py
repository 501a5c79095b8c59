"""A speed pass is a few rules, applied until none matches. Its step lists where they did."""

from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import onnx_ir as ir

from ...core.errors import ConfigError
from ...graph.basics import all_nodes, name_of
from ...graph.dead_code import remove_dead_code
from ...graph.op_ids import positions
from ...graph.schemas import OLDEST_OPSET
from ...graph.shapes import infer_shapes
from ..prepare.constant_folding import fold_constants
from ..step import Pass, Step
from .site import Context, Edit, NoMatchError, Site, required

Rule = Callable[[Site], Edit | None]  # it returns None or fails a `require` if it does not match
_MOST_ROUNDS = 8


@dataclass(frozen=True)
class SpeedPass:
    """A SpeedPass holds rules, by the op type that they start from. The first that matches wins.

    `meaning` is for the report, and `domain` is that of the ops which it writes. With
    `always_pays`, it is not costed. With `retypes`, a layer becomes one of another op type, which
    the user's rules for it would miss. `batch` sorts the ops that it matches, by the shape of their
    first input, into batches that are tried apart.
    """

    name: str
    meaning: str
    rules: Mapping[str, Sequence[Rule]]  # an op of another domain is "<domain>.<op type>"
    always_pays: bool = False
    retypes: bool = False
    helps_float: bool = False  # so it may stay even if the draft INT8 model is no faster
    domain: str = ""
    batch: Callable[[Sequence[int]], Hashable] | None = None
    context_type: type[Context] = Context

    @property
    def row(self) -> Pass:
        """Return its entry for the table of passes, which repeats a recorded step."""
        return Pass(self.name, "if_faster", self._replay)

    def anchors(self, model: ir.Model) -> list[ir.Node]:
        """Return the nodes at which a rule matches."""
        return list(self._matches(model, all_nodes(model)))

    def propose(self, model: ir.Model, held: Container[int]) -> tuple[ir.Model, Step] | None:
        """Return a copy with every edit made that leaves the user's ops at `held` alone."""
        if model.opset_imports[""] < OLDEST_OPSET:
            return None
        model, rounds = model.clone(), list[list[str]]()
        while len(rounds) < _MOST_ROUNDS and (done := self._round(model, all_nodes(model), held)):
            rounds.append(done)
        return (model, Step(self.name, {"edits": rounds})) if rounds else None

    def _replay(self, model: ir.Model, step: Step) -> None:
        for names in step.args["edits"]:
            nodes = {name_of(node): node for node in all_nodes(model)}
            if self._round(model, [nodes[name] for name in names if name in nodes], ()) != names:
                raise ConfigError(
                    f"The saved pass {self.name!r} no longer matches this model. "
                    "Quantize the model again from its data."
                )

    def _matches(self, model: ir.Model, nodes: Sequence[ir.Node]) -> dict[ir.Node, Edit]:
        context, edits = self.context_type(model), {}
        for node in nodes:
            key = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
            for rule in self.rules.get(key, ()):
                with suppress(NoMatchError):
                    edits[node] = required(rule(context.site(node)))
                    break
        return edits

    def _round(self, model: ir.Model, nodes: Sequence[ir.Node], held: Container[int]) -> list[str]:
        """Make the edits that match at `nodes`, and return the names of the nodes where one did.

        They touch different nodes, so the shapes from the start of the round hold for all.
        """
        done, touched = [], set[ir.Node]()
        for node, edit in self._matches(model, nodes).items():
            is_held = any(at in held for each in edit.nodes for at in positions(each))
            if touched.isdisjoint(edit.nodes) and not is_held:
                touched.update(edit.nodes)
                edit.make()
                done.append(name_of(node))
        if done:
            remove_dead_code(model)
            fold_constants(model)
            remove_dead_code(model)
            if self.domain:
                model.opset_imports.setdefault(self.domain, 1)
            else:
                infer_shapes(model)
        return done
