# SPDX-License-Identifier: BSD-3-Clause
"""An RC peer made with scapy, which plays one round with `ibv_rc_pingpong -n 1`.

Usage: scripted_peer.py OWN-ADDRESS SERVER-ADDRESS [FLAW...]. A first SEND carries each flaw. Then
come a CNP and a sound SEND that is marked as congested. With CROWD=PID in the environment, that
process is stopped while the SEND comes again from many UDP ports.
"""

import os
import signal
import socket
import sys

from scapy.contrib.roce import AETH, BTH, CNPPadding
from scapy.layers.inet import IP, UDP

ROCE_PORT = 4791
PINGPONG_PORT = 18515
SEND_ONLY = 0x04
ACKNOWLEDGE = 0x11
CNP = 0x81
CONGESTED = 3
CROWD = 40
QPN = 0x123
PSN = 0xFFFFFF
FLAWS = {
    "icrc": {"bth": {"icrc": 0x12345678}},
    "length": {"udp": {"len": 20}},
    "opcode": {"bth": {"opcode": 0x1F}},
    "pkey": {"bth": {"pkey": 0x1234}},
    "qpn": {"qpn_offset": 1},
    "source": {"ip": {"src": "192.0.2.9"}},
}


def meet(own: str, server: str) -> int:
    """The example's handshake. Returns the server's QPN."""
    gid = socket.inet_pton(socket.AF_INET6, f"::ffff:{own}").hex()
    ours = f"0000:{QPN:06x}:{PSN:06x}:{gid}\0".encode()
    with socket.create_connection((server, PINGPONG_PORT), timeout=10) as connection:
        connection.sendall(ours)
        theirs = connection.recv(len(ours), socket.MSG_WAITALL)
        connection.sendall(b"done\0")
    return int(theirs.split(b":")[1], 16)


def main() -> None:
    own, server, *flaws = sys.argv[1:]
    sender = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW)
    receiver = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    receiver.bind((own, ROCE_PORT))
    receiver.settimeout(10)
    qpn = meet(own, server)

    def send(payload, ip=(), udp=(), bth=(), qpn_offset=0):
        packet = (
            IP(**{"src": own, "dst": server, "flags": "DF", **dict(ip)})
            / UDP(**{"sport": 0xC000, "dport": ROCE_PORT, "chksum": 0, **dict(udp)})
            / BTH(**{"opcode": SEND_ONLY, "dqpn": qpn ^ qpn_offset, "psn": PSN, **dict(bth)})
            / payload
        )
        sender.sendto(bytes(packet), (server, 0))

    for flaw in flaws:
        send(b"flawed!!", **FLAWS[flaw])
    send(CNPPadding(), bth={"opcode": CNP, "becn": 1, "psn": 0})
    send(b"sound!!!", ip={"tos": CONGESTED}, bth={"ackreq": 1})

    replies = {}
    while not {SEND_ONLY, ACKNOWLEDGE, CNP} <= replies.keys():
        reply = BTH(receiver.recv(2048))
        assert reply.dqpn == QPN
        replies[reply.opcode] = reply
    assert replies[ACKNOWLEDGE].psn == PSN
    if pid := int(os.environ.get("CROWD", 0)):
        os.kill(pid, signal.SIGSTOP)
        for number in range(CROWD):
            send(b"sound!!!", udp={"sport": 0xC001 + number}, bth={"ackreq": 1})
        os.kill(pid, signal.SIGCONT)
    send(AETH(syndrome=0x1F, msn=1), bth={"opcode": ACKNOWLEDGE, "psn": replies[SEND_ONLY].psn})


if __name__ == "__main__":
    main()
