"""Requests to a running server."""

import socket

from prometheus_client.parser import text_string_to_metric_families

from tests.support.serving import ASK


def ask(http, **changes):
    return http.post("/v1/systemone", json=ASK | changes)


def metric(http, name, **labels):
    samples = [
        one for family in text_string_to_metric_families(http.get("/metrics").text) for one in family.samples
    ]
    return sum(one.value for one in samples if one.name == name and labels.items() <= one.labels.items())


def raw(http, body, length):
    connection = socket.create_connection((http.base_url.host, http.base_url.port))
    head = f"POST /v1/systemone HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n"
    connection.sendall(head.encode() + body)
    return connection
