"""Puts a rule's replacement in the place of each match."""

import onnx
import onnx_ir as ir

from ...graph.basics import Namer, name_of
from ...graph.edits import remove_node, take_over
from ...graph.op_ids import inherit_ids
from ..prepare import fold
from .matching import Match
from .rule import Rule


def replace_matches(model: ir.Model, rule: Rule, matches: list[Match]) -> None:
    """Apply the rule once, and fold."""
    namer = Namer.of(model)
    # Readers go first: a match may read a result that an earlier match replaces.
    for match in reversed(matches):
        _replace(match, rule, namer)
    versions = {entry.domain: entry.version for entry in rule.replacement.opset_import}
    for node in rule.replacement.node:
        model.opset_imports.setdefault(node.domain, versions.get(node.domain, 1))
    fold(model)


def _replace(match: Match, rule: Rule, namer: Namer) -> None:
    last = match.last
    values = {name: match.values[name] for name in rule.replacement.input}
    for template in rule.replacement.node:
        outputs = [
            ir.Value(name=name and namer(f"{name_of(last)}_{rule.name}_{name}"))
            for name in template.output
        ]
        node = ir.Node(
            template.domain,
            template.op_type,
            [values[name] if name else None for name in template.input],
            _attributes(template, match),
            outputs=outputs,
            name=namer(f"{name_of(last)}_{template.op_type}"),
        )
        inherit_ids(node, *match.nodes.values())
        last.prepend(node)
        values.update(zip(template.output, outputs, strict=True))
    for old_name, new_name in zip(rule.pattern.output, rule.replacement.output, strict=True):
        old, new = match.values[old_name], values[new_name]
        new.type = old.type  # inference cannot find it behind a custom op
        take_over(new, old)
    for index in sorted(match.nodes, reverse=True):
        remove_node(match.nodes[index])


def _attributes(template: onnx.NodeProto, match: Match) -> list[ir.Attr]:
    attributes = []
    for attribute in template.attribute:
        if not attribute.ref_attr_name:
            attributes.append(ir.serde.deserialize_attribute(attribute))
        elif (bound := match.attributes[attribute.ref_attr_name]) is not None:
            attributes.append(ir.Attr(attribute.name, bound.type, bound.value))
    return attributes
