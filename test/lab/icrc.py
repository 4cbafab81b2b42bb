# SPDX-License-Identifier: BSD-3-Clause
"""The ICRC as annex A17.3.3 has it, for IPv6 too, where scapy has none."""

import zlib

ETHERNET_BYTES = 14
# The bits that count as ones, by their offset from the IP header.
IPV4_MASK = {1: 0xFF, 8: 0xFF, 10: 0xFF, 11: 0xFF, 26: 0xFF, 27: 0xFF, 32: 0xFF}
IPV6_MASK = {0: 0x0F, 1: 0xFF, 2: 0xFF, 3: 0xFF, 7: 0xFF, 46: 0xFF, 47: 0xFF, 52: 0xFF}


def compute(frame: bytes) -> bytes:
    """What the last four bytes of an untagged frame must be."""
    packet = bytearray(frame[ETHERNET_BYTES:-4])
    for offset, bits in (IPV6_MASK if packet[0] >> 4 == 6 else IPV4_MASK).items():
        packet[offset] |= bits
    return zlib.crc32(b"\xff" * 8 + packet).to_bytes(4, "little")
