"""Slow links and firewalls between machines made of network namespaces."""

import subprocess

from peermr.net.addresses import DEFAULT_PORT


def limit(network, machine, rate, *, burst="32k", latency="100ms"):
    """Let a machine send and receive no more than `rate`, such as "1mbit"."""
    number = network.machines.index(machine) + 1
    for place, device in ((machine, "eth0"), (network.hub, f"to{number}")):
        limit_device(place, device, rate, burst=burst, latency=latency)


def limit_device(place, device, rate, *, burst, latency):
    shape = ["root", "tbf", "rate", rate, "burst", burst, "latency", latency]
    subprocess.run([*place.prefix, "tc", "qdisc", "add", "dev", device, *shape], check=True)


def hide(machine):
    """Drop what comes to its node's port from outside, as NAT does. It can still dial."""
    machine.nft(f"add rule ip links input iif eth0 tcp dport {DEFAULT_PORT} drop")
