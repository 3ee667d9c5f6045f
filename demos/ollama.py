"""A chat model in Ollama. It is reached on loopback, past no proxy, so a prompt stays on this machine."""

import json
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from typing import Any

from laya_mlx import LayaError


class ChatError(LayaError):
    """Ollama is not running, lacks the model, or refused the request."""


@dataclass(frozen=True)
class Chat:
    model: str
    port: int
    max_tokens: int

    def check(self) -> None:
        """Refuse a model that is missing, or that Ollama would run in its cloud."""
        local = [found["name"] for found in self._ask("/api/tags")["models"] if not found.get("remote_host")]
        if not {self.model, f"{self.model}:latest"} & set(local):
            raise ChatError(
                f"Ollama has no model {self.model!r} on this machine; it has: {', '.join(local) or 'none'}"
            )

    def reply(self, system: str, text: str, schema: dict[str, Any] | None = None) -> str:
        """Answer `text`, which is never part of the instructions. With a `schema`, the reply is JSON."""
        request = {
            "model": self.model,
            "messages": [{"role": "system", "content": system}, {"role": "user", "content": text}],
            "format": schema,
            "stream": False,
            "think": False,  # thoughts would use up `max_tokens`
            "options": {"temperature": 0, "num_predict": self.max_tokens},
        }
        return self._ask("/api/chat", json.dumps(request))["message"]["content"]

    def _ask(self, path: str, body: str | None = None) -> Any:
        try:
            with closing(HTTPConnection("127.0.0.1", self.port, timeout=600)) as connection:
                connection.request("POST" if body else "GET", path, body)
                response = connection.getresponse()
                found = json.load(response)
        except (OSError, HTTPException, ValueError) as error:
            raise ChatError(
                f"no answer from Ollama on port {self.port} ({error}); start it with `ollama serve`"
            ) from None
        if response.status != 200:
            raise ChatError(f"Ollama refused the request: {found.get('error', response.reason)}")
        return found
