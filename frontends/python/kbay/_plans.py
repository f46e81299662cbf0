"""Plans, and ONNX models."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, Unpack

from . import _core
from ._backends import Options, Path, plan_options, resolve
from ._core import Array, Backend, Difference, ModelPort, Step, StepCheck
from ._errors import InvalidArgumentError

Arrays: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True)
class CheckReport:
    """Each step against the float64 reference. It is true if all have passed."""

    steps: list[StepCheck]
    errors: dict[str, float]
    """For each output, its relative L2 error against the whole graph in float64."""

    @property
    def passed(self) -> bool:
        return all(step.passed for step in self.steps)

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        failures = [f"{step.step!r}: {step.reason}" for step in self.steps if not step.passed]
        return "\n".join(failures) or f"all {len(self.steps)} step(s) passed"


class Plan:
    """The kernels for a graph at fixed shapes, from `Function.plan`, `Model.plans` or `load_plan`.

    It remembers the arrays that it was made for. The `inputs` of a method replace those by name.
    """

    def __init__(self, runner: _core.Runner, backend: Backend, inputs: Arrays) -> None:
        self._runner, self._backend, self._inputs = runner, backend, inputs

    @property
    def steps(self) -> list[Step]:
        """Each with its engine and the ops that it fuses."""
        return self._runner.steps

    @property
    def graph(self) -> str:
        """The graph text, which every `kbay` command takes."""
        return self._runner.graph

    def run(self, inputs: Arrays | None = None) -> dict[str, Array]:
        """Runs it once, and returns the outputs by name."""
        return self._runner.run(self._arrays(inputs))

    def check(self, inputs: Arrays | None = None) -> CheckReport:
        """Runs it step by step, and checks each step on its actual inputs."""
        return CheckReport(
            *self._runner.check(self._arrays(inputs), resolve("reference", self._backend))
        )

    def diff(self, against: str | Backend, inputs: Arrays | None = None) -> Difference | None:
        """The first step at which another backend differs by more than rounding, or None.

        Against its own backend, a plugin's engines are compared with the stock ones.
        """
        return self._runner.diff(self._arrays(inputs), resolve(against, self._backend))

    def median_seconds(self, inputs: Arrays | None = None, budget: float = 0.5) -> float:
        """The time of one warm run, measured for about `budget` seconds."""
        return self._runner.median_seconds(self._arrays(inputs), budget)

    def save(self, path: Path) -> None:
        """Writes the graph and the choice of engines as JSON, for `load_plan`."""
        self._runner.save(os.fspath(path))

    def _arrays(self, inputs: Arrays | None) -> list[Any]:
        names = self._runner.inputs
        if unknown := [
            name for name in inputs or () if name not in names and name not in self._inputs
        ]:
            raise InvalidArgumentError(f"the plan has no input '{unknown[0]}'")
        known = {**self._inputs, **(inputs or {})}
        if missing := [name for name in names if name not in known]:
            raise InvalidArgumentError(f"no array is given for the input '{missing[0]}'")
        return [known[name] for name in names]


def load_plan(path: Path, backend: str | Backend = "auto", **options: Unpack[Options]) -> Plan:
    """Loads a saved plan, with its tuned engines and without tuning again."""
    opened = resolve(backend)
    return Plan(_core.load_plan(opened, os.fspath(path), plan_options(**options)), opened, {})


class Model:
    """An ONNX model, from a file or from its bytes. It plans each new set of input shapes once.

    `precision`, "f16" or "bf16", runs an f32 model under autocast.
    """

    def __init__(
        self,
        source: Path | bytes,
        backend: str | Backend = "auto",
        *,
        precision: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        self._backend = resolve(backend)
        self._model = _core.Model(
            self._backend, os.fspath(source), plan_options(**options), precision
        )

    @property
    def inputs(self) -> list[ModelPort]:
        """As the model declares them."""
        return self._model.inputs

    @property
    def outputs(self) -> list[ModelPort]:
        """As the model declares them."""
        return self._model.outputs

    def run(self, inputs: Arrays) -> dict[str, Array]:
        """Returns the outputs by name, when they are ready. They stay on the backend's device."""
        return self._model.run(dict(inputs))

    def plans(self, inputs: Arrays) -> list[Plan]:
        """Runs the model, and returns its plans: one, unless a size or a branch depends on data."""
        parts = self._model.parts(dict(inputs))
        return [
            Plan(runner, self._backend, dict(zip(runner.inputs, arrays, strict=True)))
            for runner, arrays in parts
        ]

    def check(self, inputs: Arrays) -> CheckReport:
        """As `Plan.check`, for all its plans."""
        reports = [plan.check() for plan in self.plans(inputs)]
        errors = {name: error for report in reports for name, error in report.errors.items()}
        return CheckReport([step for report in reports for step in report.steps], errors)

    def diff(self, against: str | Backend, inputs: Arrays) -> Difference | None:
        """As `Plan.diff`, for all its plans."""
        return next(filter(None, (plan.diff(against) for plan in self.plans(inputs))), None)
