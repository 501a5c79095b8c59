"""A speed pass is a few rules, applied until none matches. Its step lists where they did."""

from collections.abc import Callable, Container, Hashable, Sequence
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
from .site import Edit, Site, Workshop

Rule = Callable[[Site], Edit | None]
_MOST_ROUNDS = 8


@dataclass(frozen=True)
class SpeedPass:
    """`meaning` is for the report, and `domain` that of the ops which it writes.

    With `always_pays`, it is not costed. With `retypes`, a layer becomes one of another op type,
    which the user's rules for it would miss. `batch` sorts the ops that it matches, by the shape of
    their first input, into batches that are tried apart.
    """

    name: str
    meaning: str
    rules: Sequence[Rule]
    always_pays: bool = False
    retypes: bool = False
    helps_float: bool = False  # so it may stay even if the draft INT8 model is no faster
    domain: str = ""
    batch: Callable[[Sequence[int]], Hashable] | None = None
    workshop: type[Workshop] = Workshop

    @property
    def row(self) -> Pass:
        return Pass(self.name, "if_faster", self._replay)

    def propose(self, model: ir.Model, held: Container[int]) -> tuple[ir.Model, Step] | None:
        """A copy with every edit made that leaves the user's ops at `held` alone."""

        def is_free(edit: Edit) -> bool:
            return not any(at in held for node in edit.nodes for at in positions(node))

        if model.opset_imports[""] < OLDEST_OPSET:
            return None
        model, rounds = model.clone(), list[list[str]]()
        while len(rounds) < _MOST_ROUNDS and (done := self._round(model, None, is_free)):
            rounds.append(done)
        return (model, Step(self.name, {"edits": rounds})) if rounds else None

    def anchors(self, model: ir.Model) -> dict[ir.Node, Sequence[ir.Node]]:
        """The nodes at which a rule matches, each with those that its edit would change."""
        shop = self.workshop(model)
        edits = ((node, self._match(Site(node, shop))) for node in all_nodes(model))
        return {node: edit.nodes for node, edit in edits if edit}

    def _replay(self, model: ir.Model, step: Step) -> None:
        for names in step.args["edits"]:
            if self._round(model, set(names), lambda edit: True) != names:
                raise ConfigError(
                    f"The saved pass {self.name!r} no longer matches this model. "
                    "Quantize the model again from its data."
                )

    def _match(self, site: Site) -> Edit | None:
        return next(filter(None, (rule(site) for rule in self.rules)), None)

    def _round(
        self, model: ir.Model, names: Container[str] | None, allows: Callable[[Edit], bool]
    ) -> list[str]:
        """Edits in one round touch different nodes, so the shapes from its start hold for all."""
        shop, done = self.workshop(model), []
        edits = [
            (name_of(node), edit)
            for node in all_nodes(model)
            if names is None or node.name in names
            if (edit := self._match(Site(node, shop))) and allows(edit)
        ]
        touched: set[ir.Node] = set()
        for name, edit in edits:
            if touched.isdisjoint(edit.nodes):
                touched.update(edit.nodes)
                edit.make()
                done.append(name)
        if done:
            remove_dead_code(model)
            fold_constants(model)
            remove_dead_code(model)
            if self.domain:
                model.opset_imports.setdefault(self.domain, 1)
            else:
                infer_shapes(model)
        return done
