"""A web application that builds JSON and keeps a bounded cache. Run as a program, its clients."""
import json
import random
import socket
import time
from concurrent.futures import ThreadPoolExecutor

cache = {}


def app(request, start_response):
    chance = random.Random(request["PATH_INFO"])
    rows = [{"id": n, "body": "x" * chance.randrange(700, 6000)} for n in range(chance.randrange(100, 600))]
    text = json.dumps(rows)
    time.sleep(0.02)
    for row in chance.sample(json.loads(text), 20):
        cache[chance.randrange(4000)] = row["body"]
    start_response("200 OK", [])
    return [b"done"]


def fetch(number):
    with socket.socket(socket.AF_UNIX) as server:
        server.connect("web.sock")
        server.sendall(b"GET /%d HTTP/1.0\r\n\r\n" % number)
        assert server.makefile("rb").read().endswith(b"done")


if __name__ == "__main__":
    list(ThreadPoolExecutor(8).map(fetch, range(300)))
