"""Puts a lab's hosts a given round trip away, with no netem and no change to the cluster file.

The caller moves into a network that has only a loopback. There a relay listens on the bastion's
port and holds back every byte, so no connection can avoid the delay. A new connection costs one
more round trip, as TCP's handshake does. Nothing is lost, and there is no slow start.

As root, for a lab that runs: python -m benchmarks.distance DIR MILLISECONDS COMMAND...
"""

import asyncio
import ctypes
import socket
import statistics
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmarks.ssh import ssh_command
from tests.lab.harness import Lab, run
from tests.lab.observers import CLONE_NEWNET

CHUNK = 1 << 20
_libc = ctypes.CDLL(None, use_errno=True)


@contextmanager
def far_from(lab: Lab, round_trip: float):
    """Applies to this thread, and to the threads and processes that it starts in the block."""
    bastion = lab.info["bastion"]["address"], lab.info["bastion"]["port"]
    # The loop's thread starts first, and so stays in the network that has the real bastion.
    with _event_loop() as loop, _empty_network(), socket.create_server(bastion) as listener:
        serving = asyncio.start_server(
            lambda *client: _carry(client, bastion, round_trip), sock=listener, limit=CHUNK
        )
        server = asyncio.run_coroutine_threadsafe(serving, loop).result()
        try:
            yield
        finally:
            asyncio.run_coroutine_threadsafe(_shut_down(server), loop).result()


def measure_round_trip(lab: Lab, host: str) -> float:
    """The median time for a byte to come back from `cat` on the host, over SSH."""
    command, times = [*ssh_command(lab, host), "cat"], []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as cat:
        for _ in range(6):
            start = time.monotonic()
            cat.stdin.write(b".")
            assert cat.stdout.read(1) == b"."
            times.append(time.monotonic() - start)
        cat.stdin.close()
    return statistics.median(times[1:])  # The first includes the login.


@contextmanager
def _event_loop():
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@contextmanager
def _empty_network():
    with Path("/proc/thread-self/ns/net").open() as home:
        if _libc.unshare(CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "unshare")
        try:
            run(["ip", "link", "set", "lo", "up"])
            yield
        finally:
            if _libc.setns(home.fileno(), CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), "setns")


async def _shut_down(server) -> None:
    server.close()
    carrying = asyncio.all_tasks() - {asyncio.current_task()}
    for task in carrying:
        task.cancel()
    await asyncio.gather(*carrying, return_exceptions=True)


async def _carry(client, target, round_trip: float) -> None:
    from_client, to_client = client
    writers = [to_client]
    with suppress(asyncio.CancelledError, OSError):
        await asyncio.sleep(round_trip)
        from_server, to_server = await asyncio.open_connection(*target, limit=CHUNK)
        writers.append(to_server)
        await asyncio.gather(
            _delay(from_client, to_server, round_trip / 2),
            _delay(from_server, to_client, round_trip / 2),
        )
    for writer in writers:
        writer.close()


async def _delay(source, sink, seconds: float) -> None:
    """Goes on reading while earlier bytes wait, so that the delay does not limit throughput."""
    sink.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    under_way = asyncio.Queue()

    async def send() -> None:
        with suppress(OSError):
            while data := await source.read(CHUNK):
                under_way.put_nowait((time.monotonic() + seconds, data))
        under_way.put_nowait((time.monotonic() + seconds, b""))

    async def arrive() -> None:
        while True:
            due, data = await under_way.get()
            await asyncio.sleep(due - time.monotonic())
            if not data:
                return sink.write_eof()
            sink.write(data)
            await sink.drain()

    await asyncio.gather(send(), arrive())


def main() -> None:
    if len(sys.argv) < 4 or not sys.argv[2].isdigit():
        sys.exit(__doc__)
    lab = Lab(Path(sys.argv[1]).resolve())
    lab.describe()
    with far_from(lab, int(sys.argv[2]) / 1000):
        round_trip = measure_round_trip(lab, next(iter(lab.addresses)))
        print(f"measured round trip: {round_trip * 1000:.1f} ms", file=sys.stderr)
        start = time.monotonic()
        status = subprocess.call(sys.argv[3:])
        print(f"the command took {time.monotonic() - start:.2f} s", file=sys.stderr)
    sys.exit(status)


if __name__ == "__main__":
    main()
