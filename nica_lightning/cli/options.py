"""A command line as pairs of flag and value."""

import re

from nica_lightning._support.errors import NicaError, require

SWITCHES = ("-h", "--help", "--print_config", "--model.help", "--data.help")

Option = tuple[str, str | None]


def options_in(args: list[str]) -> list[Option]:
    """`(flag, value)` pairs, from both `--flag value` and `--flag=value`."""
    options: list[Option] = []
    for arg in args:
        if re.match(r"--?[a-zA-Z]", arg):
            flag, equals, value = arg.partition("=")
            options.append(("--config" if flag == "-c" else flag, value if equals else None))
        elif options and options[-1][1] is None:
            options[-1] = (options[-1][0], arg)
        else:
            raise NicaError(f"Unexpected argument '{arg}'. Options are given as --name VALUE.")
    for flag, given in options:
        require(given is not None or flag in SWITCHES, f"{flag} needs a value.")
        require(  # Python gives such bytes as surrogates, which the parser's YAML cannot hold.
            not (flag.startswith("--data.") and re.search("[\ud800-\udfff]", given or "")),
            f"{flag} {given!a} is not valid UTF-8. Rename the file or folder, or link to it.",
        )
    return options
