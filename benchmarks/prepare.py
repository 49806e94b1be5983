"""Does what is slow and needed only once, so that the timed parts start at once."""

from benchmarks.datasets import dataset
from benchmarks.peer_errors import peer_errors
from benchmarks.peers import PEERS


def main():
    for scale in (0.1, 1, 10):
        dataset("tpch", "prepare", scale)
    for peer in PEERS:
        peer_errors(peer)
