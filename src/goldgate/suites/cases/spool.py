"""Validated cases, stored in an anonymous temporary file so that memory does not grow with their number."""

import tempfile
import weakref
from collections.abc import Iterator

import msgspec

from goldgate.core.errors import StoreError
from goldgate.core.records import Case

_CHUNK_BYTES = 128 * 1024
_decode_cases = msgspec.json.Decoder(Case).decode_lines


class CaseSpool:
    """An append-only sequence of encoded cases that supports any number of concurrent iterators."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(2**20)  # noqa: SIM115 - closed with the spool
        weakref.finalize(self, self._file.close)
        self._chunks: list[tuple[int, int]] = []
        self._buffer = bytearray()

    def add(self, encoded_case: bytes) -> None:
        self._buffer += encoded_case
        self._buffer += b"\n"
        if len(self._buffer) >= _CHUNK_BYTES:
            try:
                self._chunks.append((self._file.seek(0, 2), self._file.write(self._buffer)))
                self._file.flush()
            except OSError as error:
                raise StoreError(
                    f"cannot write to the temporary directory: {error.strerror}.",
                    hint="Free some space, or point TMPDIR at another disk.",
                ) from None
            self._buffer.clear()

    def __iter__(self) -> Iterator[Case]:
        for offset, size in self._chunks:
            self._file.seek(offset)
            yield from _decode_cases(self._file.read(size))
        yield from _decode_cases(self._buffer)
