import socket
from http.client import HTTPException

import pytest

from lbforge.hosts.docker.pipelining import get_all

SIZED = b"HTTP/1.1 404 Not Found\r\nContent-Length: 2\r\n\r\nno"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n1\r\nb\r\n0\r\n\r\n"
LAST = b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 1\r\n\r\nz"


def exchange(sent_back, paths):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(sent_back)
        theirs.shutdown(socket.SHUT_WR)
        return list(get_all(ours, paths)), theirs.recv(4096)


def test_answers_that_arrive_in_one_piece_are_told_apart():
    answers, asked = exchange(CHUNKED + SIZED + CHUNKED, ["/1", "/2", "/3"])
    assert answers == [(200, b"ab"), (404, b"no"), (200, b"ab")]
    assert [line.split()[1] for line in asked.splitlines() if b"GET" in line] == [
        b"/1",
        b"/2",
        b"/3",
    ]


def test_it_ends_where_the_server_says_it_will():
    assert exchange(LAST, ["/1", "/2"])[0] == [(200, b"z")]


def test_half_an_answer_is_none():
    with pytest.raises(HTTPException):
        exchange(SIZED + CHUNKED[:-9], ["/1", "/2"])
