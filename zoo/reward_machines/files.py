"""Reading the text files that users write: tasks and maps."""

import os
from pathlib import Path

from lzero_ext.errors import UserError

MAX_CHARACTERS = 1_000_000

File = str | os.PathLike[str]


def read_text(file: File) -> str:
    try:
        with Path(file).expanduser().open(encoding="utf-8-sig") as stream:
            text = stream.read(MAX_CHARACTERS + 1)
    except OSError as error:
        raise UserError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UserError(f"cannot read {file}: save it as UTF-8") from None
    if len(text) > MAX_CHARACTERS:
        raise UserError(f"{file} is too long: the limit is {MAX_CHARACTERS:,} characters")
    return text


def enumerate_lines(text: str) -> list[tuple[int, str]]:
    return [(number, line.removesuffix("\r")) for number, line in enumerate(text.split("\n"), 1)]
