"""Usage: load.py redis|memcached PORT. Puts a seeded load on the server, and shuts it down."""
import random
import socket
import sys
import time

name, port = sys.argv[1], int(sys.argv[2])
random.seed(1)


def connect():
    for _ in range(600):
        try:
            return socket.create_connection(("127.0.0.1", port))
        except ConnectionRefusedError:
            time.sleep(0.1)
    sys.exit(f"{name} did not start")


def value():
    return "v" * int(2 ** random.uniform(3, 12))


def redis_commands():
    key, choice = random.randrange(6000), random.random()
    if choice < 0.5:
        return f"SET k{key} {value()}"
    if choice < 0.8:
        return f"HSET h{key % 20} f{key} {value()}"
    # Deleting a large hash is left to a background thread.
    return f"DEL h{key % 20}" if choice > 0.998 else f"STRLEN k{key}"


def memcached_commands():
    # Items come from its own slabs. It is the statistics and the connections that use malloc.
    key, data = random.randrange(6000), value()
    if random.random() < 0.2:
        return f"set k{key} 0 0 {len(data)} noreply\r\n{data}"
    return random.choice(["stats", "stats settings", "stats sizes", "stats conns"])


commands, rounds, last, answer = {
    "redis": (redis_commands, 4, "PING", b"+PONG\r\n"),
    "memcached": (memcached_commands, 72, "mn", b"MN\r\n"),
}[name]
for _ in range(rounds):
    clients = [connect() for _ in range(8)]
    for client in clients:
        client.sendall("".join(f"{line}\r\n" for line in [*(commands() for _ in range(100)), last]).encode())
    for client in clients:
        tail = b""
        while not tail.endswith(answer):
            more = client.recv(1 << 16)
            assert more, f"{name} hung up"
            tail = tail[-16:] + more
        client.close()
connect().sendall(b"shutdown\r\n")
