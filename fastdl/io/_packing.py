"""Taking a model apart into the flat entries of its kind, and putting it together again."""

from pkgutil import resolve_name
from typing import Any

import numpy as np

from fastdl import _validation as check
from fastdl.io._kinds import KINDS, UNSAVED_PARAMETERS, Form, Kind


def pack(model: Any) -> tuple[str, dict[str, Any]]:
    """The name of the model's kind, and its entries: NumPy arrays and what JSON can hold."""
    for name, kind in KINDS.items():
        # A subclass would come back as its parent, without what it added.
        if type(model) is resolve_name(kind.location):
            return name, _take_apart(model, kind)
    raise TypeError(f"cannot save a {type(model).__name__}; the kinds are {', '.join(KINDS)}")


def _take_apart(model: Any, kind: Kind) -> dict[str, Any]:
    entries = {} if kind.style == "record" else _under("parameters", _parameters(model, kind))
    for name, (attribute, form, optional) in kind.entries.items():
        value = getattr(model, attribute, None)
        if value is None:
            if not optional:
                raise ValueError(f"this {type(model).__name__} is not fitted, so cannot be saved")
        elif isinstance(form, Kind):
            entries |= _under(name, _take_apart(value, form))
        elif form is dict:
            entries |= _under(name, value)
        else:
            entries[name] = check.on_host(value) if isinstance(form, str) else form(value)
    return entries


def _parameters(model: Any, kind: Kind) -> dict[str, Any]:
    given = model.get_params(deep=False) if kind.style == "estimator" else model.options
    kept = {}
    for name, value in given.items():
        if name in UNSAVED_PARAMETERS or isinstance(
            value, np.random.Generator | np.random.RandomState
        ):
            continue
        scalar = value is None or np.isscalar(value)
        kept[name] = value if scalar else check.host_array(value, name, 2)
    return kept


def _under(group: str, entries: dict[str, Any]) -> dict[str, Any]:
    return {
        f"{group}/{name}": value.item() if isinstance(value, np.generic) else value
        for name, value in entries.items()
    }


def _within(group: str, entries: dict[str, Any]) -> dict[str, Any]:
    prefix = f"{group}/"
    return {name[len(prefix) :]: each for name, each in entries.items() if name.startswith(prefix)}


def unpack(name: str, entries: dict[str, Any]) -> Any:
    """The model that `pack` took apart."""
    if name not in KINDS:
        raise ValueError(f"its kind, {name!r}, may come from a newer release")
    lengths = {"n": entries["n_features"]} if "n_features" in entries else {}
    return _put_together(KINDS[name], entries, lengths)


def _put_together(kind: Kind, entries: dict[str, Any], lengths: dict[str, int]) -> Any:
    values = {
        attribute: _value(name, form, entries, lengths)
        for name, (attribute, form, optional) in kind.entries.items()
        if name in entries or not optional
    }
    make, parameters = resolve_name(kind.location), _within("parameters", entries)
    if kind.style != "estimator":
        return make(**parameters, **values)
    model = make(**parameters)
    vars(model).update(values)
    return model


def _value(name: str, form: Form, entries: dict[str, Any], lengths: dict[str, int]) -> Any:
    """One entry, checked against its form and against the `lengths` of the axes seen so far."""
    if isinstance(form, Kind):
        return _put_together(form, _within(name, entries), lengths)
    if form is dict:
        return _within(name, entries)
    if name not in entries:
        raise ValueError(f"the entry {name!r} is missing")
    value = entries[name]
    if not isinstance(form, str):
        if type(value) is not form:
            raise ValueError(f"the entry {name!r} is no {form.__name__}")
        return np.array(value, object) if form is list else value
    if (
        not isinstance(value, np.ndarray)
        or value.dtype.kind not in "bif"
        or value.ndim != len(form)
    ):
        raise ValueError(f"the entry {name!r} is no {len(form)}-D array of numbers")
    for axis, length in zip(form, value.shape, strict=True):
        if axis != "?" and lengths.setdefault(axis, length) != length:
            raise ValueError(f"the entry {name!r} has shape {value.shape}, unlike the others")
    return value
