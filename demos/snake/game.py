"""The rules, and the description of a position that the model reads."""

import random
from collections import deque

Cell = tuple[int, int]
MOVES = {"up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0)}
QUESTIONS = {
    "move": {"type": "choice", "instructions": "Which way should the snake go?", "criteria": list(MOVES)}
}


def beside(cell: Cell, move: str) -> Cell:
    return cell[0] + MOVES[move][0], cell[1] + MOVES[move][1]


class Game:
    def __init__(self, seed: int, size: int = 12) -> None:
        self.size, self.random = size, random.Random(seed)
        self.body = deque((size // 2 - offset, size // 2) for offset in range(3))  # head first
        self.score = self.hunger = 0
        self.over = False
        self._drop_food()

    def _drop_food(self) -> None:
        free = [(x, y) for y in range(self.size) for x in range(self.size) if (x, y) not in self.body]
        self.over = not free
        self.food = self.random.choice(free or [self.body[0]])

    def inside(self, cell: Cell) -> bool:
        return 0 <= cell[0] < self.size and 0 <= cell[1] < self.size

    def open(self, cell: Cell) -> bool:
        """The tail's cell counts as open, because the tail moves on."""
        return self.inside(cell) and (cell not in self.body or cell == self.body[-1])

    def play(self, move: str) -> None:
        """Any move is played as given. A wall, the body or too long without food ends the game."""
        head = beside(self.body[0], move)
        self.hunger += 1
        if not self.open(head) or self.hunger > 2 * self.size**2:
            self.over = True
            return
        self.body.appendleft(head)
        if head == self.food:
            self.score, self.hunger = self.score + 1, 0
            self._drop_food()
        else:
            self.body.pop()

    def describe(self) -> str:
        """What the snake sees: the food's offset, and what lies in a straight line each way."""
        x, y = self.body[0]
        across, down = self.food[0] - x, self.food[1] - y
        offsets = [
            f"{abs(n)} {way[n > 0]}" for n, way in ((across, ("left", "right")), (down, ("up", "down"))) if n
        ]
        sights = []
        for move in MOVES:
            cell, distance = beside(self.body[0], move), 1
            while self.open(cell):
                cell, distance = beside(cell, move), distance + 1
            sights.append(f"{move} {distance} {'body' if self.inside(cell) else 'wall'}")
        return f"food {' '.join(offsets)} and sees {' '.join(sights)}"
