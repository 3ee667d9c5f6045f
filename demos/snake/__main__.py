"""Play snake: every move is the model's choice on a description of the position, with nothing behind it."""

import json
import time
from pathlib import Path

import click

import laya_mlx

from .game import QUESTIONS, Game

MODEL = Path(__file__).with_name("model")


def frame(game: Game, answer: laya_mlx.Answer, milliseconds: float, rate: float) -> str:
    paint = dict.fromkeys(game.body, click.style("██", fg="green"))
    paint |= {game.food: click.style("██", fg="red"), game.body[0]: click.style("██", fg="yellow")}
    board = ["".join(paint.get((x, y), "  ") for x in range(game.size)) for y in range(game.size)]
    panel = [f"score {game.score}", ""]
    for move, p in answer["probabilities"].items():
        bar = click.style(
            f"{'█' * round(20 * p):<20}", fg="cyan" if move == answer["choice"] else "bright_black"
        )
        panel.append(f"{move:<6}{bar} {p:4.0%}")
    panel += ["", f"{milliseconds:.1f} ms a decision", f"{rate:,.0f} decisions a second"]
    panel += [""] * game.size
    edge = "─" * 2 * game.size
    lines = [f"┌{edge}┐", *(f"│{row}│  {text}" for row, text in zip(board, panel, strict=False)), f"└{edge}┘"]
    return "\x1b[H" + "".join(f"{line}\x1b[K\n" for line in [*lines, game.describe()])


@click.command()
@click.option("--model", default=str(MODEL), help="Any checkpoint.  [default: the bundled one]")
@click.option("--games", default=1, type=click.IntRange(1), show_default=True)
@click.option("--seed", default=0, show_default=True, help="Of the first game; each next game adds 1.")
@click.option("--size", default=12, type=click.IntRange(9, 40), show_default=True)
@click.option(
    "--speed", default=20.0, type=click.FloatRange(0.1), show_default=True, help="Moves drawn a second."
)
@click.option("--headless", is_flag=True, help="Draw nothing, and play at full speed.")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
def main(model: str, games: int, seed: int, size: int, speed: float, headless: bool, as_json: bool) -> None:
    """Watch a decision model play snake."""
    scores, decisions, spent = [], 0, 0.0
    try:
        agent = laya_mlx.load(model)
        agent.predict(Game(seed, size).describe(), QUESTIONS)  # the first call pays for warming up
    except laya_mlx.LayaError as error:
        raise click.ClickException(str(error)) from error
    if not headless:
        click.clear()
    for number in range(games):
        game = Game(seed + number, size)
        while not game.over:
            started = time.perf_counter()
            answer = agent.predict(game.describe(), QUESTIONS)["answers"]["move"]
            seconds = time.perf_counter() - started
            decisions, spent = decisions + 1, spent + seconds
            if not headless:
                click.echo(frame(game, answer, 1000 * seconds, decisions / spent), nl=False)
                time.sleep(max(0, 1 / speed - seconds))
            game.play(answer["choice"])
        scores.append(game.score)
    mean, rate = sum(scores) / games, round(decisions / spent, 1)
    summary = {"mean_score": mean, "decisions_per_second": rate, "scores": scores, "decisions": decisions}
    click.echo(json.dumps(summary) if as_json else f"mean score {mean:.1f}, {rate:,.0f} decisions a second")


if __name__ == "__main__":
    main()
