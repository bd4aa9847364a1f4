"""Loaded by every Python process that a test starts: an attempt to reach another machine fails, and is logged."""

import os
import socket
import sys
from contextlib import suppress
from ipaddress import ip_address

HOST_OF = {
    "socket.getaddrinfo": lambda host, *_: host,
    "socket.gethostbyname": lambda host: host,
    "socket.connect": lambda _, address: address[0] if isinstance(address, tuple) else None,
    "socket.sendto": lambda _, address: address[0] if isinstance(address, tuple) else None,
}
OWN_NAMES = ("localhost", socket.gethostname())


def is_elsewhere(host):
    name = os.fsdecode(host or "localhost")
    with suppress(ValueError):
        return not (ip_address(name).is_loopback or ip_address(name).is_unspecified)
    return name not in OWN_NAMES


def refuse_other_machines(event, arguments):
    if event in HOST_OF and is_elsewhere(host := HOST_OF[event](*arguments)):
        descriptor = os.open(os.environ["GRAPHTER_TEST_CALLS_OUT"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.write(descriptor, f"{host} from {sys.orig_argv[:3]}\n".encode())
        os.close(descriptor)
        raise PermissionError(f"tests may not reach {host}")


sys.addaudithook(refuse_other_machines)
