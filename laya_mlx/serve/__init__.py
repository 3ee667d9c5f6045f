"""The HTTP server: Jev's and OpenAI's APIs, the gate, the abmind sidecar and the playground.

`run` starts it. A request then passes through `connections`, `middleware` and `app` to `service`, which has
one of the `protocols` turn the body into a call of the library. Needs the `serve` extra.
"""
