"""Train the bundled snake model: a search labels positions, and `distill` learns their descriptions."""

import random
from pathlib import Path
from typing import Any

import click

from ..recipes.data import laya_mlx, write
from .game import MOVES, QUESTIONS, Game, beside

FIRST_SEED = 1_000_000  # far from the seeds that games are scored on


def _room(game: Game, move: str) -> int:
    """How many cells the snake could reach after `move`, counted up to a safe number."""
    seen = [beside(game.body[0], move)]
    for cell in seen:
        if len(seen) > 2 * len(game.body):
            return 2 * len(game.body)
        seen += [near for way in MOVES if game.open(near := beside(cell, way)) and near not in seen]
    return min(len(seen), 2 * len(game.body))


def best_moves(game: Game) -> list[str]:
    """Keep room to move, and then head for the food."""

    def worth(move: str) -> tuple[int, int]:
        x, y = beside(game.body[0], move)
        return _room(game, move), -abs(x - game.food[0]) - abs(y - game.food[1])

    worths = {move: worth(move) for move in MOVES if game.open(beside(game.body[0], move))}
    return [move for move in worths if worths[move] == max(worths.values())]


def positions(count: int) -> list[dict[str, Any]]:
    """From the search's own games, with some stray moves so that awkward positions appear too."""
    rng, rows = random.Random(0), list[dict[str, Any]]()
    game = Game(FIRST_SEED)
    while len(rows) < count:
        if game.over or not (moves := best_moves(game)):
            game = Game(FIRST_SEED + len(rows))
            continue
        if rng.random() < 0.3:
            rows.append({"text": game.describe(), "move": dict.fromkeys(moves, 1 / len(moves))})
        legal = [move for move in MOVES if game.open(beside(game.body[0], move))]
        game.play(rng.choice(legal if rng.random() < 0.05 else moves))
    return rows


@click.command()
@click.argument("work", type=click.Path(path_type=Path))
def main(work: Path) -> None:
    """The checkpoint is written to WORK/snake."""
    rows, questions = write(work / "snake.jsonl", positions(40_000)), write(work / "snake.json", QUESTIONS)
    settings = "--width 64 --epochs 4 --learning-rate 2e-3 --dropout 0 --validation 0.02 --batch-rows 64"
    laya_mlx("distill", rows, "-q", questions, "-o", work / "snake", "--wrappers", 0, *settings.split())


if __name__ == "__main__":
    main()
