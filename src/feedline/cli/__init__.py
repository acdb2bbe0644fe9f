"""The `feedline` command."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Annotated, Any

import typer

from feedline.cli.inspection import as_text, printable, report
from feedline.core.errors import FeedlineError
from feedline.readers import file_source, read

app = typer.Typer(
    help="Look into, convert and time data files.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


class Target(StrEnum):
    parquet = "parquet"
    csv = "csv"
    jsonl = "jsonl"
    avro = "avro"
    tfrecord = "tfrecord"


def _pairs(*flags: str, help: str) -> Any:
    return typer.Option(*flags, metavar="NAME=VALUE", help=f"{help} May be repeated.")


Input = Annotated[str, typer.Argument(help="A file, folder, quoted glob or URL.")]
Format = Annotated[str | None, typer.Option(help="The input's format, if its content does not tell.")]
ReaderOptions = Annotated[list[str] | None, _pairs("--option", "-o", help="A reader option; VALUE is JSON or text.")]
StorageOptions = Annotated[list[str] | None, _pairs("--storage", "-s", help="A storage option.")]


@app.command()
def inspect(
    path: Input,
    format: Format = None,
    rows: Annotated[int, typer.Option(min=0, help="How many rows to show.")] = 5,
    count: Annotated[bool, typer.Option(help="Count the rows even if that means scanning the files.")] = True,
    as_json: Annotated[bool, typer.Option("--json", help="Print strict JSON.")] = False,
    option: ReaderOptions = None,
    storage: StorageOptions = None,
) -> None:
    """Show the format, schema, files, splits, row count and first rows."""
    with _plain_errors():
        found = report(file_source(path, format, **_reader_options(option, storage)), rows, count)
        typer.echo(json.dumps(found, indent=2, allow_nan=False) if as_json else as_text(found))


@app.command()
def convert(
    source: Input,
    destination: Annotated[str, typer.Argument(help="The folder to write parts into.")],
    to: Annotated[Target, typer.Option(help="The format to write.")],
    format: Format = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the data in the destination.")] = False,
    memory: Annotated[str | None, typer.Option(help="The bound on buffers, such as 4GiB.")] = None,
    option: ReaderOptions = None,
    storage: StorageOptions = None,
    write_option: Annotated[list[str] | None, _pairs("--write-option", "-w", help="A writer option.")] = None,
) -> None:
    """Write the rows in another format. If it is killed, run it again and it continues."""
    with _plain_errors():
        dataset = read(source, format, **_reader_options(option, storage)).with_options(memory=memory)
        options = {"overwrite": overwrite, "storage_options": _parsed(storage)} | _parsed(write_option)
        stats = getattr(dataset, f"write_{to.value}")(destination, **options)
        skipped = f"; skipped {stats.skipped:,} damaged records" if stats.skipped else ""
        typer.echo(f"Wrote {stats.rows:,} rows in {stats.seconds:.1f} s{skipped}.")


@app.command()
def bench(
    path: Input,
    format: Format = None,
    seconds: Annotated[float, typer.Option(min=0, help="Stop after this long, or after one epoch.")] = 10.0,
    batch_size: Annotated[int, typer.Option(min=1, help="The rows in a batch.")] = 1024,
    shuffle: Annotated[bool, typer.Option(help="Shuffle, as training does.")] = True,
    workers: Annotated[int | None, typer.Option(min=1, help="The threads of each step.")] = None,
    option: ReaderOptions = None,
    storage: StorageOptions = None,
) -> None:
    """Measure rows per second, and name the bottleneck."""
    with _plain_errors():
        dataset = read(path, format, **_reader_options(option, storage)).with_options(workers=workers)
        with (dataset.shuffle() if shuffle else dataset).batches(batch_size, batch_format="arrow") as loader:
            deadline = time.monotonic() + seconds
            for _ in loader:
                if time.monotonic() >= deadline:
                    break
            typer.echo(str(loader.stats()))


def _reader_options(options: list[str] | None, storage: list[str] | None) -> dict[str, Any]:
    return {"storage_options": _parsed(storage)} | _parsed(options)


def _parsed(pairs: list[str] | None) -> dict[str, Any]:
    parsed = {}
    for name, equals, value in (pair.partition("=") for pair in pairs or ()):
        if not equals:  # not quoted, as it may be a secret
            raise ValueError("An option is written NAME=VALUE, such as -o on_error=skip.")
        try:
            parsed[name] = json.loads(value)
        except ValueError:
            parsed[name] = value
    return parsed


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except (FeedlineError, ValueError, TypeError, OSError) as error:
        message = str(error).replace("overwrite=True", "--overwrite")
        typer.echo("\n".join(map(printable, f"Error: {message}".split("\n"))), err=True)
        raise typer.Exit(1) from None
