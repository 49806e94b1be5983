"""A client that sends the protocol's messages one by one, well-formed or not."""

import socket
import struct

from scramp import ScramClient


def message(kind, *parts):
    body = b"".join(part.encode() + b"\0" if isinstance(part, str) else part for part in parts)
    return kind + struct.pack("!i", len(body) + 4) + body


def query(sql):
    return message(b"Q", sql)


def parse(sql, name="", oids=()):
    return message(b"P", name, sql, struct.pack(f"!H{len(oids)}I", len(oids), *oids))


def bind(*values, portal="", statement="", codes=(), formats=()):
    def numbers(items):
        return struct.pack(f"!H{len(items)}h", len(items), *items)

    cells = b"".join(struct.pack("!i", len(value)) + value for value in values)
    return message(b"B", portal, statement, numbers(codes), len(values).to_bytes(2), cells, numbers(formats))


def describe(kind, name=""):
    return message(b"D", kind, name)


def execute(portal="", most=0):
    return message(b"E", portal, most.to_bytes(4))


SYNC, FLUSH = message(b"S"), message(b"H")


def start_up(version=3 << 16, **parameters):
    return message(b"", version.to_bytes(4), *(word for pair in parameters.items() for word in pair), b"\0")


class Raw:
    def __init__(self, server):
        self.server = server
        self.socket = socket.create_connection((server.host, server.port), timeout=60)
        self._file = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._file.close()
        self.socket.close()

    def read(self):
        """The next message's type and body, which are empty once the server has closed."""
        try:
            header = self._file.read(5)
        except ConnectionResetError:
            return "", b""
        return header[:1].decode(), self._file.read(max(int.from_bytes(header[1:]) - 4, 0))

    def ask(self, *messages, until="Z"):
        """The replies' types as one string, without the notices. `self.replies` has them whole."""
        self.socket.sendall(b"".join(messages))
        self.replies = [self.read()]
        while self.replies[-1][0] not in ("", *until):
            self.replies.append(self.read())
        return "".join(kind for kind, _ in self.replies if kind != "N")

    def log_in(self, user=None, password=None, first=None):
        self.ask(first or start_up(user=user or self.server.analysts[0]), until="R")
        self.greeting = self.replies
        scram = ScramClient(["SCRAM-SHA-256"], "ignored", password or self.server.password)
        opening = scram.get_client_first().encode()
        self.ask(message(b"p", "SCRAM-SHA-256", len(opening).to_bytes(4), opening), until="R")
        self.challenge = self.replies[-1][1][4:].decode()
        scram.set_server_first(self.challenge)
        self.ask(message(b"p", scram.get_client_final().encode()))
        return self

    def bodies(self, kind):
        return [body for each, body in self.replies if each == kind]

    @property
    def error(self):
        """The SQLSTATE and the text of the last error."""
        fields = {part[:1]: part[1:].decode() for part in self.bodies("E")[-1].split(b"\0")}
        return fields[b"C"], fields[b"M"]

    @property
    def tags(self):
        return [body[:-1].decode() for body in self.bodies("C")]

    @property
    def cells(self):
        """Of rows that have one column."""
        return [body[6:] for body in self.bodies("D")]

    @property
    def status(self):
        return self.bodies("Z")[-1].decode()
