"""Which combinations of inputs can exist. This is the only code that completes a point."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np
import pandas as pd

from mlperf_predict.design.dependent_inputs import Dependence, find_dependent_inputs
from mlperf_predict.design.inputs import (
    Input,
    as_frame,
    as_numbers,
    holds_labels,
    position_names,
    require_positive,
)
from mlperf_predict.errors import UserError
from mlperf_predict.table.formulas import Formula, add_derived, satisfies


@dataclass(frozen=True, kw_only=True, eq=False)
class Space:
    """The inputs of a table: those that are free to choose, and how the others follow from them."""

    inputs: list[Input]
    measured: pd.DataFrame  # a row for each configuration
    derived: dict[str, str]  # name: a study's formula
    dependent: dict[str, Dependence]  # the inputs that moved with others, in an order to compute them in
    constraints: list[str]  # a study's, on the inputs
    by: str | None  # the input that has a model for each of its values, and none in between
    proportional: list[str] = field(default_factory=list)  # the target is declared to scale with these

    def __getitem__(self, name: str) -> Input:
        return self.inputs[self.names.index(name)]

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.inputs]

    @cached_property
    def varying(self) -> list[str]:
        return [column.name for column in self.inputs if column.constant is None]

    @cached_property
    def computable(self) -> dict[str, str]:
        """The formulas that need nothing but the inputs and one another."""
        usable = dict(self.derived)
        while unusable := [
            name for name, text in usable.items() if set(Formula(text).names) - {*self.names, *usable}
        ]:
            del usable[unusable[0]]
        return usable

    @cached_property
    def constants(self) -> dict[str, Any]:
        """The inputs that never varied, with their values."""
        chosen = (column for column in self.inputs if column.name not in self.computable)
        return {column.name: column.constant for column in chosen if column.constant is not None}

    @cached_property
    def chosen(self) -> list[str]:
        """The inputs that varied, and that no formula gives."""
        return [name for name in self.varying if name not in self.computable]

    @cached_property
    def free(self) -> list[str]:
        """The inputs that a point must give."""
        return [name for name in self.chosen if name not in self.dependent]

    @cached_property
    def operands(self) -> set[str]:
        """What the formulas read. An axis of a study may be among them without being an input."""
        return {name for text in self.derived.values() for name in Formula(text).names}

    @cached_property
    def examples(self) -> pd.DataFrame:
        """The measured configurations or, without them, just the inputs' ranges and labels."""
        if len(self.measured):
            return self.measured
        values = {each.name: pd.Series(each.categories or (each.low, each.high)) for each in self.inputs}
        return pd.DataFrame(values).ffill()

    @cached_property
    def amounts(self) -> set[str]:
        """The proportional inputs, and products of them. A method that saw one would count it twice."""
        products = {name: each for name, each in self.dependent.items() if len(each.determinants) > 1}
        return with_followers(self.proportional, self.computable, products)

    @cached_property
    def modelled(self) -> list[str]:
        """The inputs that a method sees."""
        return [name for name in self.varying if name != self.by and name not in self.amounts]

    def freeing(self, names: Collection[str], constraints: Iterable[str] = ()) -> Self:
        """With these inputs free, so that those that moved with them follow; and with more constraints."""
        dependent = self.dependent
        if dependent.keys() & set(names):
            dependent = find_dependent_inputs(self.measured[self.chosen], names, self.free)
        return replace(self, dependent=dependent, constraints=[*self.constraints, *constraints])

    def complete(self, points: Any, without: Collection[str] = ()) -> pd.DataFrame:
        """The points as given, with the constant, dependent and derived inputs that they lack.

        The inputs in `without` may stay missing.
        """
        frame = as_frame(points, self.names).copy(deep=False)
        # A model trained on a bare array has no names to match a DataFrame's against.
        if self.names == position_names(frame.shape[1]) and frame.columns.intersection(self.names).empty:
            frame.columns = self.names
        _fill(frame, {name: value for name, value in self.constants.items() if name not in self.derived})
        self._derive_all(frame)
        if set(self.chosen) - {*frame, *without}:
            self._follow(frame)
            self._derive_all(frame)
        _fill(frame, {column.name: column.constant for column in self.inputs if column.constant is not None})
        self._require_all(frame, without)
        return frame

    def conform(self, points: Any) -> pd.DataFrame:
        """Just the inputs, in the order of training, as finite float64 or known categories."""
        frame = self.complete(points)
        columns = {column.name: column.conform(frame[column.name]) for column in self.inputs}
        return pd.DataFrame(columns, pd.RangeIndex(len(frame)))

    def without_stale(self, points: pd.DataFrame, changed: Collection[str]) -> pd.DataFrame:
        """Without the columns that are about to change, and those that follow from them."""
        stale = set(changed) & set(points)
        dependent = self.freeing(stale).dependent
        return points.drop(columns=list(with_followers(stale, self.derived, dependent)), errors="ignore")

    def grid(self, values: Mapping[str, Sequence[Any]], most: int = 100_000) -> pd.DataFrame:
        """The complete points that combine these values and can exist; a random part of a very large grid.

        `values` names every free input. Those that it gives for a derived input select among the points.
        """
        axes = {name: listed for name, listed in values.items() if name not in self.computable}
        shape = [len(listed) for listed in axes.values()]
        if (count := math.prod(shape)) <= most:
            levels = np.indices(shape).reshape(len(shape), count)
        else:
            levels = np.unique(np.random.default_rng(0).integers(shape, size=(most, len(shape))), axis=0).T
        columns = {name: pd.Series(axes[name]).to_numpy()[at] for name, at in zip(axes, levels, strict=True)}
        points = self.complete(pd.DataFrame(columns or self.constants, pd.RangeIndex(levels.shape[1])))
        allowed = self.allows(points)
        for name in values.keys() & self.computable.keys():
            allowed &= points[name].isin(values[name]).to_numpy()
        return points.loc[allowed, self.names].reset_index(drop=True)

    def allows(self, points: pd.DataFrame) -> np.ndarray:
        """Which complete points meet the constraints, and have a whole number for each count."""
        counts = points[[name for name, dependence in self.dependent.items() if dependence.whole]]
        whole = (counts.to_numpy(dtype=float) % 1 == 0).all(axis=1)
        return whole & satisfies(add_derived(points, self.computable), self.constraints)

    def sources(self, name: str) -> tuple[str, ...]:
        """The free inputs that decide this one."""
        if name in self.computable:
            direct = Formula(self.derived[name]).names
        elif name in self.dependent:
            direct = list(self.dependent[name].determinants)
        else:
            return (name,) if name in self.free else ()
        found = {source for other in direct for source in self.sources(other)}
        return tuple(free for free in self.free if free in found)

    def companions(self, name: str) -> tuple[str, ...]:
        """The inputs that this free one alone decides. No table can tell their effect from its own."""
        return tuple(other for other in self.names if other != name and self.sources(other) == (name,))

    def confounded(self) -> list[tuple[str, ...]]:
        """The sets of inputs that moved together in the table, so that their effects cannot be told apart."""
        groups: dict[tuple[str, ...], tuple[str, ...]] = {}
        for name in self.dependent:
            sources = self.sources(name)
            groups[sources] = (*groups.get(sources, sources), name)
        # However few the labels: if each ran at one value of a number, its speed may be the number's doing.
        free = self.measured[[name for name in self.free if name != self.by]]
        for label, number in product(free.select_dtypes(exclude="number"), free.select_dtypes("number")):
            if free.groupby(label, observed=True)[number].nunique().max() == 1:
                groups[label, number] = label, number
        return list(groups.values())

    def _follow(self, frame: pd.DataFrame) -> None:
        """Fill in the inputs that moved with the given ones."""
        is_enough = set(self.free) <= set(frame)
        for name, dependence in (self if is_enough else self.freeing(list(frame))).dependent.items():
            if name not in frame and set(dependence.determinants) <= set(frame):
                known = {other: self._as_measured(frame[other]) for other in dependence.determinants}
                frame[name] = dependence.values_at(pd.DataFrame(known))

    def _as_measured(self, column: pd.Series) -> np.ndarray:
        known = self[column.name]
        values = known.conform(column)
        if isinstance(values, np.ndarray):
            require_positive(known.name, known.low, values)
            return values
        labels = self.measured[known.name].drop_duplicates()
        return labels.set_axis(pd.Categorical(known.conform(labels)).codes).reindex(values.codes).to_numpy()

    def _derive_all(self, frame: pd.DataFrame) -> None:
        for name in self.names:
            if name in self.derived and (values := self._derive(name, frame)) is not None:
                frame[name] = values

    def _derive(self, name: str, frame: pd.DataFrame, waiting: tuple[str, ...] = ()) -> pd.Series | None:
        """The column as given, its gaps filled from its formula if all that the formula needs is known."""
        given = frame.get(name)
        if name not in self.derived or name in waiting or (given is not None and given.notna().all()):
            return given
        formula, operands = Formula(self.derived[name]), {}
        for operand in formula.names:
            if (column := self._derive(operand, frame, (*waiting, name))) is None:
                return given
            is_text = not self[operand].is_number if operand in self.names else holds_labels(column)
            operands[operand] = column.to_numpy() if is_text else as_numbers(column)
        values = pd.Series(np.broadcast_to(formula.evaluate(operands), len(frame)), frame.index, name=name)
        return values if given is None else given.mask(given.isna(), values.to_numpy())

    def _require_all(self, frame: pd.DataFrame, without: Collection[str]) -> None:
        if not (missing := [name for name in self.names if name not in (*frame, *without)]):
            return
        free = [name for name in self.free if name not in (*self.derived, *without)]
        missing = [name for name in missing if name in free] or missing
        others = [name for name in frame.columns if name not in self.names]
        raise UserError(
            f"The points lack the input{'s' * (len(missing) > 1)} {', '.join(map(repr, missing))}. "
            f"Give a value for each of: {', '.join(dict.fromkeys(free + missing))}."
            + (f" The model does not use: {', '.join(others[:20])}." if others else "")
        )


def with_followers(
    names: Iterable[str], derived: Mapping[str, str], dependent: Mapping[str, Dependence]
) -> set[str]:
    """These inputs, and all that are computed from them."""
    found, needs = set(names), {name: Formula(text).names for name, text in derived.items()}
    needs |= {name: list(each.determinants) for name, each in dependent.items()}
    while more := {name for name in needs.keys() - found if found.intersection(needs[name])}:
        found |= more
    return found


def _fill(frame: pd.DataFrame, constants: Mapping[str, Any]) -> None:
    for name, value in constants.items():
        if name not in frame:
            frame[name] = value
