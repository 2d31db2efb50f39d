"""Makes a command's flags from the settings, and shows them in groups."""

from collections.abc import Callable, Iterable
from typing import Any

import click

from streamfm.cli.layers import layered
from streamfm.settings import SETTINGS, SWITCH

_COMMON = "Common options"
_NAMES = {"carry_from": "--from", "header": "--header/--no-header"}

Handler = Callable[..., None]


class Command(click.Command):
    """Its function gets the resolved settings, and then the parameters that are not settings."""

    def __init__(self, *arguments: Any, common: Iterable[str] = (), others: Iterable[str] = (), **options: Any) -> None:
        """`common` and `others` name the settings that have flags here. The first are listed first."""
        super().__init__(*arguments, **options)
        self._titles = {name: SETTINGS[name].title for name in SETTINGS if name in others and name not in common}
        config = click.Option(["--config"], metavar="FILE", help="A TOML file of settings.")
        self.params = [*map(_flag, common), *self.params, config, *map(_flag, self._titles)]

    def invoke(self, context: click.Context) -> None:
        assert self.callback is not None
        own = {name: value for name, value in context.params.items() if name not in SETTINGS and name != "config"}
        self.callback(layered({name: context.params[name] for name in context.params.keys() - own}), **own)

    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        groups = dict[str, list[tuple[str, str]]]()
        for parameter in self.get_params(context):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(context)):
                groups.setdefault(self._titles.get(parameter.name or "", _COMMON), []).append(record)
        for title, records in groups.items():
            with formatter.section(title):
                formatter.write_dl(records)


def _flag(name: str) -> click.Option:
    setting, names = SETTINGS[name], [_NAMES.get(name, f"--{name.replace('_', '-')}"), name]
    default = setting.default_text if setting.default is not False else ""
    is_repeated = setting.default in ((), {})
    notes = [
        setting.meaning,
        default and f"Default: {default}",
        is_repeated and setting.flag != "A,B" and "May be repeated",
    ]
    text = " ".join(f"{note}." for note in notes if note).replace("`", "")
    if setting.flag == SWITCH:
        return click.Option(names, is_flag=True, default=None, help=text)
    return click.Option(names, metavar=setting.flag, multiple=is_repeated, help=text)
