"""The `options` of torch.compile."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .. import _core
from .._backends import Options, Path, backend_on_openmp, name_for_arrays, plan_options, resolve


@dataclasses.dataclass(frozen=True)
class Settings:
    strict: bool = False
    backend: str | _core.Backend | None = None
    plugins: Path | Sequence[Path] = ()
    check: bool = False
    dump: Path | None = None
    pack_weights: bool = True
    plan: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Settings:
        own = [field.name for field in dataclasses.fields(cls) if field.name != "plan"]
        if unknown := options.keys() - {*own, *Options.__annotations__}:
            known = ", ".join([*own, *Options.__annotations__])
            raise TypeError(f"kbay has no option '{min(unknown)}'; it has {known}")
        plan = {name: value for name, value in options.items() if name not in own}
        plan_options(**plan)  # refuses a value of the wrong type
        return cls(**{name: options[name] for name in own if name in options}, plan=plan)

    def backend_for(self, device: torch.device) -> _core.Backend:
        if isinstance(self.backend, _core.Backend):
            return self.backend
        name = self.backend or name_for_arrays((device.index or 0) if device.type == "cuda" else -1)
        return backend_on_openmp(name, self.plugins, torch.get_num_threads(), torch._C.__file__)

    def with_fallback(self, chosen: _core.Backend) -> _core.Backend:
        """A plugin's device may lack an op that the shipped backends have."""
        is_complete = self.strict or chosen.name.partition(":")[0] in ("cpu", "cuda", "reference")
        return chosen if is_complete else chosen.with_fallback(resolve("cpu", chosen))

    def plan_options(self) -> _core.PlanOptions:
        """PyTorch's own switches are the defaults, and NaN has to propagate as it does there."""
        defaults: dict[str, Any] = {
            "exact_specials": True,
            "deterministic": torch.are_deterministic_algorithms_enabled(),
            "allow_tf32": torch.backends.cuda.matmul.fp32_precision == "tf32",
        }
        return plan_options(**(defaults | dict(self.plan)))
