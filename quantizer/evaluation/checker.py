"""Checks, by running it, that a changed float model still computes the same function."""

from collections.abc import Callable, Sequence

import onnx_ir as ir

from ..config import QuantizerConfig
from ..core.errors import QuantizerError
from ..graph.basics import Feed, name_of
from ..runtime.draws import with_fixed_draws
from ..runtime.drivers import Outputs, Stream
from ..runtime.sessions import core_count, open_briefly
from .equality import Equality
from .scoring import Call, score
from .values import thinned


class Checker:
    """Compares with the model before all steps, so that small differences cannot add up."""

    def __init__(
        self,
        original: ir.Model,
        config: QuantizerConfig,
        feeds: Sequence[Feed],
        wanted: Sequence[Outputs] = (),
    ) -> None:
        self._original, self._feeds = original, feeds
        self._libraries = config.custom_op_libraries
        self._wanted = wanted

    def refusal(self, make: Callable[[], ir.Model]) -> str:
        """Why the model that `make` gives cannot stand for the original, or ""."""
        if not self._feeds:
            return "there is no warm-up data to check it on"
        self._wanted = self._wanted or self._outputs(self._original)
        try:
            got, equality = self._outputs(make()), Equality()
        except QuantizerError as error:
            return f"the changed model fails: {error.__cause__ or error}"
        score([equality], zip(map(Call, self._feeds), self._wanted, got, strict=True))
        return equality.difference

    def _outputs(self, model: ir.Model) -> list[Outputs]:
        session = open_briefly(with_fixed_draws(model), core_count(), self._libraries)
        driver = Stream([name_of(value) for value in model.graph.outputs], keep=thinned)
        return list(driver.run(session, self._feeds))
