"""Dates and durations as a predictor: days since an origin, or seconds."""

import datetime
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxfit.inputs.series import as_series, has_real_dtype, narwhals, series_values

_SCALARS = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)
_NUMBERS = "Give numbers, or the same kind of time as in the fit."


@dataclass(frozen=True)
class Clock:
    """How the times of a predictor became numbers."""

    origin: np.datetime64 | None
    """None for durations."""
    zoned: bool
    """Whether the dates had a time zone. The origin is then in UTC."""

    @classmethod
    def of(cls, value: Any) -> "Clock | None":
        """The clock for a predictor, if it holds times."""
        if _is_nested(value):
            clocks = [clock for part in value if (clock := cls.of(part))]
            dated = [c for c in clocks if c.origin is not None and not np.isnat(c.origin)]
            return min(dated, key=lambda c: c.origin.item(), default=clocks[0] if clocks else None)  # type: ignore[union-attr]
        times, zoned = _read(value)
        if times is None:
            return None
        if times.dtype.kind == "m":
            return cls(None, False)
        known = np.asarray(times)[~np.isnat(np.asarray(times))]
        # Nanoseconds would confine later dates to the years 1678 to 2262.
        return cls(np.datetime64(known.min() if known.size else "NaT", "us"), zoned)

    def later_by(self, days: float) -> "Clock":
        """The clock whose origin lies so many days after this one's."""
        assert self.origin is not None
        # Rounded down, but for the error of the product, so that no time comes before it.
        microseconds = int(days * 86_400e6 * (1 + 2 * np.finfo(float).eps))
        return replace(self, origin=self.origin + np.timedelta64(microseconds, "us"))

    @property
    def unit(self) -> str:
        return "seconds" if self.origin is None else "days"

    def __str__(self) -> str:
        if self.origin is None:
            return self.unit
        origin = np.datetime_as_string(self.origin, "auto")  # type: ignore[call-overload]
        return f"{self.unit} since {origin}{' UTC' * self.zoned}"

    def numbers(self, value: Any, name: str) -> Any:
        """Times on this clock, with NaN for NaT. Anything else is left as it is."""
        if _is_nested(value):
            return [self.numbers(part, name) for part in value]
        times, zoned = _read(value)
        if times is None:
            return value
        if (times.dtype.kind == "m") != (self.origin is None):
            kinds = ("dates", "durations")[:: 1 if self.origin is None else -1]
            raise TypeError(f"{name} holds {kinds[0]}, but the fit had {kinds[1]}. {_NUMBERS}")
        if zoned != self.zoned:
            has = ("has a time zone", "had none") if zoned else ("has no time zone", "had one")
            raise TypeError(f"{name} {has[0]}, but the fit's dates {has[1]}. {_NUMBERS}")
        if self.origin is None:
            return times / np.timedelta64(1, "s")
        return (times - self.origin) / np.timedelta64(1, "D")


def _is_nested(value: Any) -> bool:
    """Whether it is a list of vectors."""
    first = value[0] if isinstance(value, list | tuple) and value else ""
    return hasattr(first, "__len__") and not isinstance(first, str)


def _read(value: Any) -> tuple[Any, bool]:
    """NumPy's times, or None if there are none, and whether they had a time zone."""
    if has_real_dtype(value):
        return None, False
    if (series := as_series(value)) is not None:
        if series.dtype in (narwhals().Datetime, narwhals().Date, narwhals().Duration):
            zoned = getattr(series.dtype, "time_zone", None) is not None
            if zoned:
                series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
            return _read(series.to_numpy())[0], zoned
        if series.dtype not in (narwhals().Object, narwhals().Categorical):
            return None, False
        value = series_values(series)
    kind = getattr(getattr(value, "dtype", None), "kind", None)
    if hasattr(value, "dims") and kind == "M" and getattr(value.dtype, "tz", None):
        return value.copy(data=_read(value.to_index())[0]), True
    if kind in ("m", "M"):
        return value.filled(value.dtype.type("NaT", "s")) if isinstance(
            value, np.ma.MaskedArray
        ) else value, False
    if kind == "O" or isinstance(value, (list, tuple, *_SCALARS)):
        return _from_objects(value)
    return None, False


def _is_gap(item: Any) -> bool:
    return item is None or (isinstance(item, float) and item != item)


def _from_objects(value: Any) -> tuple[Any, bool]:
    listed = isinstance(value, list | tuple)
    items = value if listed else np.asarray(value, object).flat
    first = next((item for item in items if not _is_gap(item)), None)
    if not isinstance(first, _SCALARS):
        return None, False
    import pandas as pd

    objects = np.asarray(value, object)
    cells = [cell for cell in objects.flat if not pd.isna(cell)]
    zones = {getattr(cell, "tzinfo", None) is not None for cell in cells}
    if len(zones) > 1 or not all(isinstance(cell, _SCALARS) for cell in cells):
        raise TypeError("times must all be of one kind, and all have a time zone or none")
    if isinstance((cells or [first])[0], datetime.timedelta | np.timedelta64):
        times = pd.to_timedelta(objects.ravel())
    else:
        times = pd.to_datetime(objects.ravel(), utc=True).tz_localize(None)
    return times.to_numpy().reshape(objects.shape), True in zones
