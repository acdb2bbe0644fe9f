"""The C++ core: a module per file in native/bindings. Bytes in, Arrow buffers out, GIL released, no policy."""


class Damage(Exception):
    """Bytes that a decoder cannot read. `offset` and `record` count from the start of the bytes it was given."""

    def __init__(self, reason: str, offset: int, record: int = -1, column: str = "") -> None:
        super().__init__(reason, offset, record, column)
        self.reason, self.offset, self.record, self.column = reason, offset, record, column
