"""The native decoder for columns of numbers, against Arrow's."""

from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl
from feedline.formats.parquet import ParquetSource
from feedline.formats.parquet.chunks import Opened
from feedline.formats.parquet.groups import decode_group
from feedline.formats.parquet.numbers import Declined, NumberColumns


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("numbers") / "part.parquet"


def footer_of(path):
    return ParquetSource(path)._footers()[0]


@st.composite
def tables(draw):
    rng, rows = np.random.default_rng(draw(st.integers(0, 999))), draw(st.integers(1, 6000))
    fields, arrays = [], []
    for dtype in "int32", "int64", "float32", "float64":
        distinct, run = draw(st.sampled_from([1, 2, 5, 300, 5000])), draw(st.sampled_from([1, 3, 50]))
        values = (rng.normal(size=distinct) * 1e8).astype(dtype)[rng.integers(distinct, size=rows).repeat(run)[:rows]]
        nulls = draw(st.sampled_from([None, 0, 0.002, 0.5, 1]))
        fields.append(pa.field(dtype, dtype, nullable=nulls is not None))
        arrays.append(pa.array(values, mask=rng.random(rows) < (nulls or 0)))
    return pa.table(arrays, schema=pa.schema(fields))


writer_options = st.fixed_dictionaries(
    {
        "compression": st.sampled_from(["none", "snappy"]),
        "use_dictionary": st.booleans(),
        "dictionary_pagesize_limit": st.sampled_from([2000, 1 << 20]),
        "data_page_size": st.sampled_from([300, 1 << 20]),
        "data_page_version": st.sampled_from(["1.0", "2.0"]),
        "write_page_checksum": st.booleans(),
        "write_batch_size": st.sampled_from([37, 1024]),
    }
)


@settings(max_examples=150)
@given(tables(), writer_options, st.sampled_from([61, 1024, 10_000]))
def test_common_layouts_decode_natively_to_the_values_written(path, table, options, block_rows):
    pq.write_table(table, path, **options)
    footer = footer_of(path)
    with closing(Opened(footer, 0, range(4))) as opened:
        columns = NumberColumns(footer, 0, table.column_names, opened)
        for start in range(0, len(table), block_rows):
            expected = table.slice(start, block_rows)
            assert pa.table(columns.read(len(expected)), schema=table.schema).equals(expected)


def test_other_columns_and_codecs_are_joined_in_from_arrow(path):
    table = pa.table({"text": list("abcde"), "n": range(5), "zstd": range(5), "pair": [[1, 2]] * 5, "x": [0.5] * 5})
    pq.write_table(table, path, compression={"n": "snappy", "zstd": "zstd", "x": "none"})
    with closing(Opened(footer := footer_of(path), 0, range(5))) as opened:
        assert [field.name for field in NumberColumns(footer, 0, table.column_names, opened).fields] == ["n", "x"]
    assert pa.concat_tables(decode_group(footer_of(path), 0, table.column_names, 2)).to_pylist() == table.to_pylist()


def test_arrow_takes_over_in_the_middle_of_a_group(path, monkeypatch):
    pq.write_table(pa.table({"n": range(100), "text": list(map(str, range(100)))}), path)
    read, calls = NumberColumns.read, iter(range(3))

    def decline_the_fourth(self, rows):
        if next(calls, None) is None:
            raise Declined
        return read(self, rows)

    monkeypatch.setattr(NumberColumns, "read", decline_the_fourth)
    assert pa.concat_tables(decode_group(footer_of(path), 0, ["n", "text"], 10)).equals(pq.read_table(path))


@given(st.integers(4, 900), st.integers(1, 255), st.sampled_from(["none", "snappy"]))
def test_a_changed_byte_gives_an_error_or_the_values_that_arrow_gives(path, offset, flip, compression):
    table = pa.table({"n": pa.array([None if n % 9 == 0 else n % 50 for n in range(1000)], pa.int32())})
    pq.write_table(table, path, compression=compression, data_page_size=100, write_batch_size=200)
    data = bytearray(path.read_bytes())
    data[offset] ^= flip
    path.write_bytes(data)
    try:
        expected = pq.read_table(path).to_pylist()
    except (OSError, pa.ArrowException):
        expected = table.to_pylist()
    try:
        assert list(fl.read_parquet(path).rows()) == expected
    except fl.DataError as error:
        assert path.name in str(error)
