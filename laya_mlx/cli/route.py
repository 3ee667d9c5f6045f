import sys

import click

from ..questions import State, read_questions
from ..router import Router
from ..text import escape_terminal
from .shared import print_json, questions_flag
from .state import state_flags


@click.command("route")
@state_flags
@questions_flag
@click.option("--model", "--task", "-m", metavar="NAME", help="Name the checkpoint yourself.")
@click.option("--lang", metavar="CODE", help="The text's language, if you know it.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, even on a terminal.")
def command(state: State, questions: str | None, model: str | None, lang: str | None, as_json: bool) -> None:
    """Say which checkpoint suits a text, and why. Loads and downloads nothing.

    With --questions, the ids of a typed-decisions workflow choose that checkpoint.

    \b
    Example:
      laya-mlx route "Wo bleibt meine Lieferung?"
    """
    asked = read_questions(questions) if questions else None
    decision = Router(auto_task_detection=True).route(state, asked, model, lang=lang)
    if as_json or not sys.stdout.isatty():
        print_json(decision)
    else:
        name = click.style(decision.model, bold=True)
        click.echo(f"{name} ({decision['repo']}): {escape_terminal(decision.reason)}")
