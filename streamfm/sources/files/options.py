"""How to read files, as far as the settings say."""

from dataclasses import dataclass

from streamfm.settings import FormatName


@dataclass(frozen=True)
class FileOptions:
    """What is None is told from the file."""

    format: FormatName | None = None
    separator: str | None = None
    header: bool | None = None
    encoding: str | None = None
    decimal: str | None = None
    paths: tuple[str, ...] = ()
    """Those that the settings name. A column takes their spelling."""
    learning: bool = True
    """Otherwise every record keeps its place: a repeated file, a row of empty cells, an unfinished last line."""
