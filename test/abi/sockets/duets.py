# SPDX-License-Identifier: BSD-3-Clause
"""Both ends of a conversation, for any link: `duets.py NAME PORT [SERVER_ADDRESS]`.

The one that is given an address is the client. Each holds on the kernel's TCP too.
"""

import errno
import os
import select
import signal
import socket
import struct
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2]))
from abi.sockets.scenarios import (
    BULK,
    LIBC,
    ON_SDP,
    UNWRAPPED,
    die,
    fails,
    fork,
    join,
    read_all,
    received_by_tcp,
    warm,
)

PORT = int(sys.argv[2])
SERVER = (sys.argv[3], PORT) if sys.argv[3:] else None
LISTENER = socket.socket() if SERVER else socket.create_server(("", PORT), backlog=512)


def meet() -> socket.socket:
    return socket.create_connection(SERVER) if SERVER else LISTENER.accept()[0]


def meet_warm() -> socket.socket:
    warm(sock := meet())
    return sock


def sent_by_tcp(sock: socket.socket) -> int:
    return int(struct.unpack_from("Q", sock.getsockopt(6, socket.TCP_INFO, 208), 200)[0])


def upload(sock: socket.socket) -> None:
    """Goes on until a whole piece has gone by SDP."""
    deadline = time.monotonic() + 20
    while SERVER:
        before = sent_by_tcp(sock)
        sock.sendall(BULK)
        if not ON_SDP or sent_by_tcp(sock) == before:
            sock.shutdown(socket.SHUT_WR)
            return
        assert time.monotonic() < deadline, "the upload did not move"
    while data := sock.recv(len(BULK), socket.MSG_WAITALL):
        assert data == BULK


def upload_beside(wait: Callable[[socket.socket], object]) -> None:
    sock = meet()
    if not SERVER:
        upload(sock)
        sock.send(b"done")
        return
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(lambda: (wait(sock), sock.recv(9)))
        time.sleep(0.02)
        upload(sock)
        assert answer.result()[1] == b"done"


def uploads_beside_a_waiting_thread() -> None:
    upload_beside(lambda _: None)
    upload_beside(lambda sock: select.select([sock], [], []))


def uploads_though_a_greeting_lies_unread() -> None:
    """As iperf's does; or though the server has shut its own direction down."""
    for shuts_down in False, True:
        sock = meet()
        if not SERVER:
            sock.send(b"hello")
            if shuts_down:
                sock.shutdown(socket.SHUT_WR)
        upload(sock)
        assert not SERVER or sock.recv(9) == b"hello"


def upload_after_a_slow_read() -> None:
    sock = meet_warm()
    if SERVER:
        time.sleep(0.4)
        assert sock.recv(1) == b"a"
    else:
        sock.send(b"a")
    upload(sock)


def no_urgent_data_shows() -> None:
    sock, (ours, theirs) = meet(), socket.socketpair()
    with ThreadPoolExecutor() as pool:
        seen = pool.submit(select.select, [theirs], [], [sock])
        time.sleep(0.02)
        warm(sock)
        ours.close()
        assert seen.result() == ([theirs], [], [])


def no_urgent_data_shows_to_a_parent() -> None:
    with meet() as sock, select.epoll() as poller:
        poller.register(sock, select.EPOLLPRI)

        def chat() -> None:
            poller.close()
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for _ in range(2000):
                sock.send(b"a")
                assert sock.recv(1) == b"a"

        if not SERVER:
            chat()
            return
        child = fork(chat)
        poller.register(ended := os.pidfd_open(child), select.EPOLLIN)
        assert poller.poll() == [(ended, select.EPOLLIN)]
        join(child)


def first_read_stops_at_urgent_data() -> None:
    with meet() as sock:
        if not SERVER:
            sock.send(b"abc!", socket.MSG_OOB)
            sock.send(b"def")
            return
        while received_by_tcp(sock) < 7:
            time.sleep(0.001)
        assert [sock.recv(9, flags) for flags in (0, socket.MSG_OOB, 0)] == [b"abc", b"!", b"def"]


def reset_right_behind_bytes_is_no_clean_end() -> None:
    for round_number in range(1000):
        with meet() as sock:
            if SERVER:
                with fails(errno.ECONNRESET):
                    read_all(sock, 9)
                continue
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            time.sleep(0.0001)
            sock.send(b"a")
            sum(range(round_number * 3))


def number_is_used_again_after_an_unseen_close() -> None:
    UNWRAPPED.close(number := meet().detach())
    with Path(__file__).open("rb", buffering=0) as file:
        assert file.fileno() == number and file.read(6) == b"# SPDX"


def fast_open() -> None:
    if SERVER:
        (sock := socket.socket()).sendto(b"a", socket.MSG_FASTOPEN, SERVER)
    else:
        sock = meet()
        assert sock.recv(1) == b"a"
    warm(sock)


def close_keeps_the_bytes_safe_from_a_kill() -> None:
    if SERVER:
        assert read_all(meet_warm()) == BULK[:100_000]
        return

    def write() -> None:
        with meet_warm() as sock:
            sock.sendall(BULK[:100_000])
        die()

    os.waitpid(fork(write), 0)


def reset_frees_the_port() -> None:
    for _ in range(8):
        if not SERVER:
            assert select.select([meet_warm()], [], [])[0]
            continue
        with socket.create_connection(SERVER, source_address=("", PORT + 1)) as sock:
            warm(sock)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def stopped_worker_holds_up_no_call_that_does_not_wait() -> None:
    sock = meet()
    if SERVER:
        warm(sock)
        assert sock.recv(1) == b"?"
        sock.send(b"!")
        return
    worker = fork(lambda: (warm(sock), signal.raise_signal(signal.SIGSTOP)))
    os.waitpid(worker, os.WUNTRACED)
    assert select.select([sock], [], [], 0)[0] == []
    os.kill(worker, signal.SIGCONT)
    sock.send(b"?")
    assert sock.recv(1) == b"!"
    join(worker)


def idle_worker_lets_its_parent_write() -> None:
    """A stream that has been quiet for a second is looked after less often."""
    sock, (ours, theirs) = meet(), socket.socketpair()
    if SERVER:
        warm(sock)
        assert sock.recv(1) == b"a"
        return
    worker = fork(lambda: (warm(sock), time.sleep(1.3), theirs.send(b"."), theirs.recv(1)))
    ours.recv(1)
    assert sock.send(b"a", socket.MSG_DONTWAIT) == 1
    ours.send(b".")
    join(worker)


def edge_outlasts_a_stopped_worker() -> None:
    sock = meet()
    if SERVER:
        warm(sock)
        assert sock.recv(1) == b"a"
        return
    worker = fork(lambda: (warm(sock), signal.raise_signal(signal.SIGSTOP)))
    os.waitpid(worker, os.WUNTRACED)
    with select.epoll() as poller:
        poller.register(sock, select.EPOLLOUT | select.EPOLLET)
        sent = 0
        while not sent:
            assert poller.poll(9)
            with suppress(BlockingIOError):
                sent = sock.send(b"a", socket.MSG_DONTWAIT)
            os.kill(worker, signal.SIGCONT)
    join(worker)


def slow_reader_sends_nothing_that_a_closed_peer_would_reset() -> None:
    if SERVER:
        sock = meet_warm()
        before = sent_by_tcp(sock)
        time.sleep(0.8)
        assert sent_by_tcp(sock) == before
        assert read_all(sock) == BULK[:1000]
        return

    def write() -> None:
        (sock := meet_warm()).send(BULK[:1000])
        time.sleep(0.05)
        signal.raise_signal(signal.SIGSTOP)
        sock.close()

    os.waitpid(writer := fork(write), os.WUNTRACED)
    time.sleep(0.9)
    os.kill(writer, signal.SIGCONT)
    join(writer)


def reply_and_close_on_a_failed_link() -> None:
    """The reply is more than the client's kernel takes, so a reset would cut it."""
    (sock := meet()).setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32768)
    warm(sock)
    if not SERVER:
        assert sock.recv(1) == b"?"
        sock.sendall(BULK[:200_000])
        sock.close()
        return
    print("warm", flush=True)
    while not Path("cut").exists():
        time.sleep(0.005)
    sock.send(b"?")
    time.sleep(0.8)
    assert read_all(sock) == BULK[:200_000]


def crowd_exits() -> None:
    crowd = [meet_warm() for _ in range(300)]
    for sock in crowd:
        warm(sock)
    for sock in crowd:
        if SERVER:
            assert read_all(sock) == BULK[:100_000]
        else:
            sock.sendall(BULK[:100_000])
    os._exit(0)


def deferred_accept() -> None:
    """A client that held its bytes back would give up only after 2 s."""
    if not SERVER:
        LISTENER.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, 30)
        Path("deferring").touch()
        sock = meet()
        assert sock.recv(1) == b"a"
    else:
        while not Path("deferring").exists():
            time.sleep(0.005)
        (sock := meet()).send(b"a")
        assert sent_by_tcp(sock) == 1
    warm(sock)


def busy_stream_sends_no_keepalive_probe() -> None:
    def segments() -> int:
        return int(struct.unpack_from("I", sock.getsockopt(6, socket.TCP_INFO, 140), 136)[0])

    sock = meet_warm()
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for number in range(160):
        if number == 30:
            before = segments(), sent_by_tcp(sock)
        if number == 150:
            assert segments() == before[0] or sent_by_tcp(sock) > before[1]
        sock.send(b"a")
        assert sock.recv(1) and sock.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        time.sleep(0.01)


def user_timeout_counts_from_a_recent_packet() -> None:
    """Or one lost probe would end the connection."""
    sock = meet_warm()
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 1)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 5000)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for number in range(300):
        if number == 290:
            [last_ack_ms] = struct.unpack_from("I", sock.getsockopt(6, socket.TCP_INFO, 60), 56)
            assert last_ack_ms < 2500
        sock.send(b"a")
        assert sock.recv(1)
        time.sleep(0.01)


def answer_to_last_bytes_has_the_room_of_a_busy_stream() -> None:
    """The kernel's own buffer has that once it has carried bulk."""
    with meet_warm() as sock:
        if SERVER:
            sock.sendall(BULK[:50_000])
            sock.shutdown(socket.SHUT_WR)
            assert read_all(sock) == BULK[:400_000]
            return
        until = select.poll()
        until.register(sock, select.POLLRDHUP)
        assert until.poll()
        assert sock.send(BULK[:400_000], socket.MSG_DONTWAIT if ON_SDP else 0) == 400_000
        assert read_all(sock) == BULK[:50_000]


def options_apply_to_bytes_that_have_come() -> None:
    with meet_warm() as sock:
        if SERVER:
            sock.send(b"abcdef")
            assert sock.recv(1) == b"!"
            return
        select.select([sock], [], [])
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 10)
        assert not select.select([sock], [], [], 0)[0]
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)
        sock.send(b"!")
        assert sock.recv(9) == b"abcdef"


def bare_child_gets_the_first_bytes() -> None:
    """A client that held them back would give up only after 10 s. It may still be in connect()."""
    for attempt in range(40):
        with meet() as sock:
            if SERVER:
                sock.send(b"a")
                assert sock.recv(1) == b"b"
                continue
            time.sleep(0 if attempt else 0.1)
            if child := LIBC._Fork():
                join(child)
            else:
                came = select.select([sock], [], [], 8)[0] and sock.recv(1)
                os._exit(not (came and sock.send(b"b")))


def next_program_is_killed_after_a_write() -> None:
    """Only a stream's first bytes are held back."""
    if SERVER and (child := os.fork()):
        os.waitpid(child, 0)
        return
    sock = meet_warm()
    if not SERVER:
        assert read_all(sock) == b"last"
        return
    sock.set_inheritable(True)
    script = f"import os; os.write({sock.fileno()}, b'last'); os.kill(os.getpid(), 9)"
    os.execv(sys.executable, [sys.executable, "-c", script])


def child_of_a_bare_fork_can_fork() -> None:
    for _ in range(40):
        with meet_warm():
            if SERVER and (child := LIBC._Fork()):
                join(child)
            elif SERVER:
                signal.alarm(20)
                join(fork(lambda: None))
                os._exit(0)


def child_uploads_at_once() -> None:
    for _ in range(30):
        with meet() as sock:
            if SERVER:
                child = fork(lambda: sock.sendall(BULK[:600_000]))
            else:
                select.select([sock], [], [])
                assert sock.recv(600_000, socket.MSG_WAITALL) == BULK[:600_000]
                assert not ON_SDP or received_by_tcp(sock) < 600_000
        if SERVER:
            join(child)


if __name__ == "__main__":
    for name in sys.argv[1].split(","):
        globals()[name]()
