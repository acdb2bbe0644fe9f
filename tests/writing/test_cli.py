import gzip
import json

import fastavro
import pytest
from typer.testing import CliRunner

import feedline as fl
from feedline.cli import app, inspection

TEXT = "[red]\x1b[2J\x9b"


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def data(tmp_path):
    fl.from_items([{"id": 7, "x": float("nan"), "text": TEXT, "raw": b"\xff"}]).write_parquet(tmp_path / "in")
    return tmp_path / "in"


def test_inspect_gives_strict_json_and_harmless_text(data):
    found = json.loads(run("inspect", data, "--json").stdout, parse_constant=pytest.fail)
    assert (found["format"], found["rows"]) == ("parquet", 1)
    assert found["first_rows"] == [{"id": 7, "x": "nan", "text": TEXT, "raw": "/w=="}]
    assert r"[red]\u001b[2J\x9b" in run("inspect", data).stdout


def test_convert_takes_options_and_keeps_old_data(data, tmp_path):
    command = "convert", data, tmp_path / "out", "--to", "avro", "-o", 'columns=["id"]', "-w", "codec=null"
    assert run(*command).exit_code == 0
    with open(tmp_path / "out/part-00000.avro", "rb") as part:
        assert list(fastavro.reader(part)) == [{"id": 7}]
    again = run(*command)
    assert again.exit_code == 1 and "--overwrite" in again.output


def test_bench_names_the_bottleneck(data):
    assert "Bottleneck" in run("bench", data, "--seconds", 0).stdout


def test_a_notebook_shows_names_as_text():
    assert "&lt;lambda&gt;" in fl.from_items([1]).map(lambda row: 1 / 0)._repr_html_()


def warnings_about(path):
    return json.loads(run("inspect", path, "--json").stdout)["warnings"]


def test_inspect_warns_of_a_large_piece_that_cannot_be_cut(tmp_path, monkeypatch):
    (tmp_path / "big.csv.gz").write_bytes(gzip.compress(b"x\n" + b"1234567\n" * 50_000))
    assert warnings_about(tmp_path / "big.csv.gz") == []
    monkeypatch.setattr(inspection, "_LARGE_SPLIT", 500)
    (warning,) = warnings_about(tmp_path / "big.csv.gz")
    assert "big.csv.gz" in warning and "feedline convert" in warning
    assert f"Warning: {warning}" in run("inspect", tmp_path / "big.csv.gz").stdout


def test_inspect_warns_of_many_small_files(tmp_path):
    for number in range(1000):
        (tmp_path / f"{number}.csv").write_text("x\n1\n")
    (warning,) = warnings_about(tmp_path)
    assert "many and small" in warning
    assert warnings_about(tmp_path / "1*.csv") == []
