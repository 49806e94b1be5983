"""Does what is slow and needed only once, so that the timed parts start at once."""

from benchmarks.datasets import KEPT, dataset, private
from benchmarks.peer_errors import peer_errors
from benchmarks.peers import PEERS


def main():
    for scale in (0.1, 1, 10):
        private(dataset("tpch", KEPT, scale)[1]).close()
    for peer in PEERS:
        peer_errors(peer)
