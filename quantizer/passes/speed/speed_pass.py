"""A speed pass is a few rules, applied until none matches. Its step lists where they did."""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import onnx_ir as ir

from ...core.errors import ConfigError
from ...graph.basics import all_nodes, name_of, sort_nodes
from ...graph.common_nodes import merge_common_nodes
from ...graph.dead_code import remove_dead_code
from ...graph.op_ids import positions
from ...graph.schemas import OLDEST_OPSET
from ...graph.shapes import infer_shapes
from ..prepare.constant_folding import fold_constants
from ..step import Pass, Step
from .site import Context, Edit, NoMatchError, Site, required

Rule = Callable[[Site], Edit | None]  # it returns None or fails a `require` if it does not match
_MOST_ROUNDS = 8
_HELD = "your config names one of its ops"


class _Round(NamedTuple):
    done: list[str]  # the names of the nodes at which an edit was made
    left: dict[str, list[str]]
    always_pays: bool


@dataclass(frozen=True)
class SpeedPass:
    """A SpeedPass holds rules, by the op type that they start from. The first that matches wins.

    `meaning` is for the report, and `domain` is that of the ops which it writes. With
    `always_pays`, it is not costed. With `retypes`, a layer becomes one of another op type, which
    the user's rules for it would miss. `batch` sorts the ops that it matches, by the shape of their
    first input, into batches that are tried apart. A `prelude` runs first, and stays only with it.
    """

    name: str
    meaning: str
    rules: Mapping[str, Sequence[Rule]]  # an op of another domain is "<domain>.<op type>"
    always_pays: bool = False
    retypes: bool = False
    helps_float: bool = False  # so it may stay even if the draft INT8 model is no faster
    domain: str = ""
    batch: Callable[[Sequence[int]], Hashable] | None = None
    prelude: "SpeedPass | None" = None
    context_type: type[Context] = Context

    @property
    def row(self) -> Pass:
        """Return its entry for the table of passes, which repeats a recorded step."""
        return Pass(self.name, "if_faster", self._replay)

    def anchors(self, model: ir.Model) -> list[ir.Node]:
        """Return the nodes at which a rule matches, or has a reason not to."""
        edits, reasons = self._matches(model, all_nodes(model))
        return [*edits, *reasons] or (self.prelude.anchors(model) if self.prelude else [])

    def propose(self, model: ir.Model, held: Container[int]) -> tuple[ir.Model, Step] | None:
        """Return a copy with every edit made that leaves the user's ops at `held` alone.

        The step's `left` gives, by reason, the nodes at which a rule explained why it made none.
        """
        if model.opset_imports[""] < OLDEST_OPSET:
            return None
        model = model.clone()
        rounds = self._rounds(model, held)
        args: dict[str, Any] = {"edits": [each.done for each in rounds if each.done]}
        if left := rounds[0].left:
            args["left"] = left
        if not args["edits"]:
            return (model, Step(self.name, args, refusal=next(iter(left)))) if left else None
        if all(each.always_pays for each in rounds):
            args["always_pays"] = True
        return model, Step(self.name, args)

    def _rounds(self, model: ir.Model, held: Container[int]) -> list[_Round]:
        """Edit until no rule matches. Shapes are not known past an op of another domain."""
        if self.prelude:
            self.prelude._rounds(model, ())
        rounds = [self._round(model, all_nodes(model), held)]
        while rounds[-1].done and len(rounds) < _MOST_ROUNDS and not self.prelude:
            rounds.append(self._round(model, all_nodes(model), held))
        return rounds

    def _replay(self, model: ir.Model, step: Step) -> None:
        if self.prelude:
            self.prelude._rounds(model, ())
        for names in step.args["edits"]:
            nodes = {name_of(node): node for node in all_nodes(model)}
            if self._round(model, [nodes[n] for n in names if n in nodes], ()).done != names:
                raise ConfigError(
                    f"The saved pass {self.name!r} no longer matches this model. "
                    "Quantize the model again from its data."
                )

    def _matches(
        self, model: ir.Model, nodes: Sequence[ir.Node]
    ) -> tuple[dict[ir.Node, Edit], dict[ir.Node, str]]:
        """Return the edit at each node that matches, and any reason that a rule gave at others."""
        context, edits, reasons = self.context_type(model), {}, dict[ir.Node, str]()
        for node in nodes:
            key = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
            for rule in self.rules.get(key, ()):
                try:
                    edits[node] = required(rule(context.site(node)))
                    break
                except NoMatchError as error:
                    reasons |= {node: str(error)} if str(error) else {}
        return edits, reasons

    def _round(self, model: ir.Model, nodes: Sequence[ir.Node], held: Container[int]) -> _Round:
        """Make the edits that match at `nodes`.

        They touch different nodes, so the shapes from the start of the round hold for all.
        """
        (edits, reasons), done, touched = self._matches(model, nodes), [], set[ir.Node]()
        for node, edit in edits.items():
            is_held = any(at in held for each in edit.nodes for at in positions(each))
            if touched.isdisjoint(edit.nodes) and not is_held:
                touched.update(edit.nodes)
                edit.make()
                done.append(node)
            elif self.prelude:
                reasons[node] = _HELD if is_held else "it shares ops with another"
        if done:
            self._tidy(model)
        left = defaultdict(list)
        for node, reason in reasons.items():
            left[reason].append(name_of(node))
        always_pays = all(edits[node].always_pays for node in done)
        return _Round(list(map(name_of, done)), dict(left), always_pays)

    def _tidy(self, model: ir.Model) -> None:
        remove_dead_code(model)
        if self.prelude:
            sort_nodes(model)
            merge_common_nodes(model)
            remove_dead_code(model)
        fold_constants(model)
        remove_dead_code(model)
        if self.domain:
            model.opset_imports.setdefault(self.domain, 1)
        else:
            infer_shapes(model)
