"""Lines to follow `tiny_jax.py`. As libtpu does, they read the metadata and wait for all hosts."""

import os
import socket
import time
from contextlib import ExitStack
from functools import cache
from urllib.request import ProxyHandler, build_opener

PORT = 8471


def ask(key):
    url = f"http://{os.environ['GCE_METADATA_IP']}/computeMetadata/v1/instance/attributes/{key}"
    return build_opener(ProxyHandler({})).open(url).read().decode()


@cache
def start_runtime():
    """Gives the number of hosts, once all have come."""
    addresses = [worker.split(":")[2] for worker in ask("worker-network-endpoints").split(",")]
    if ask("agent-worker-number") == "0":
        with socket.create_server(("", PORT)) as server, ExitStack() as others:
            for _ in addresses[1:]:
                others.enter_context(server.accept()[0])
            server.close()
        return len(addresses)
    while True:
        with socket.socket() as connection:
            if connection.connect_ex((addresses[0], PORT)) == 0:
                connection.recv(1)
                return len(addresses)
        time.sleep(0.1)


def on_a_slice(devices):
    def all_devices():
        global COUNT, HOSTS
        if os.environ["JAX_PLATFORMS"].startswith("tpu"):
            HOSTS = start_runtime()
            COUNT = 4 * HOSTS
        return devices()

    return all_devices
