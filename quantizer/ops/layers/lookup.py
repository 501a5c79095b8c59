"""With a constant table, a Gather is an embedding, and so a layer."""

from ..op import Family, LayerSpec
from ..op_spec import OpSpec, Role

GATHER = LayerSpec(
    OpSpec("Gather", Role.IMMUTABLE, ("data",), ("data",), kernel="Gather"),
    Family.LOOKUP,
    lambda op: "a lookup has no arithmetic to speed up",
)
