"""INT96 timestamps. No 64-bit unit holds all their values, so they are read in two and the readings compared."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

from feedline.core.errors import SchemaError

_DAY = 86_400 * 10**6
_JULIAN_EPOCH = 2_440_588 * _DAY
# Spark's sum overflows in the last 6,700 years of its range, and it writes a negative day and time of day.
# Arrow takes both for unsigned, which adds these amounts. All the arithmetic here wraps around at 64 bits.
_UNSIGNED_DAY = (2**32 * _DAY + 2**63) % 2**64 - 2**63
_UNSIGNED_MICROS, _UNSIGNED_NANOS = divmod(2**64, 1000)


def exact_times(micros: pa.ChunkedArray, nanos: pa.ChunkedArray, field: pa.Field, where: str) -> pa.ChunkedArray:
    """The column in microseconds, or in nanoseconds if it needs them and `field` asks for them."""
    counts = micros.cast(pa.int64())
    lost = pc.subtract(nanos.cast(pa.int64()), pc.multiply(counts, 1000))
    time_of_day = pc.if_else(pc.equal(lost, _UNSIGNED_NANOS), _UNSIGNED_MICROS, 0)
    mended = pc.subtract(pc.subtract(counts, _UNSIGNED_DAY), time_of_day)
    overflowed = pc.greater_equal(mended, 2**63 - _JULIAN_EPOCH)
    if not pc.any(pc.and_not(pc.not_equal(lost, 0), overflowed)).as_py():
        return pc.if_else(overflowed, mended, counts).cast(micros.type)
    if getattr(field.type, "unit", None) != "ns":
        raise SchemaError(
            f"{where}, column {field.name!r}: its INT96 timestamps have digits finer than microseconds. "
            f'Pass schema={{{field.name!r}: "timestamp[ns]"}} to keep them.'
        )
    try:
        micros.cast(nanos.type)
    except pa.ArrowInvalid as error:
        raise SchemaError(f"{where}, column {field.name!r}: {error}. Leave it out with columns=.") from None
    return nanos
