"""`nextopen settings`"""

import typer

from nextopen.cli.output import print_rows

app = typer.Typer()


@app.command()
def settings() -> None:
    """List the settings, which are --set KEY=VALUE on the command line and keywords in Python."""
    from nextopen.agents.base import text_of
    from nextopen.settings import Settings

    rows = [(name, text_of(field.default), field.description) for name, field in Settings.model_fields.items()]
    print_rows(["Setting", "Default", "Meaning"], rows)
