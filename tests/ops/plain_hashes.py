"""Fingerprint64, SipHash-2-4 and MurmurHash3 on Python's bytes and integers."""

import struct

WORD = 2**64
K0, K1, K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F


def left(value, bits, width=64):
    value %= 2**width
    return (value << bits | value >> width - bits) % 2**width


def right(value, bits):
    return left(value, 64 - bits)


def fold(value):
    return value % WORD ^ value % WORD >> 47


def number(data):
    return int.from_bytes(data, "little")


def signed(value, width):
    return (value + 2 ** (width - 1)) % 2**width - 2 ** (width - 1)


def pair(u, v, m):
    return fold((v ^ fold((u ^ v) * m)) * m) * m % WORD


def quad(a, b, c, d, t):
    return right(a + b, 43) + right(c, 30) + d, a + right(b + t, 18) + c


def fingerprint(data):
    n, m = len(data), K2 + 2 * len(data)

    def w(at):
        return number(data[at:][:8])

    if n == 0:
        return K2
    if n < 4:
        return fold((data[0] + 256 * data[n // 2]) * K2 ^ (n + 4 * data[-1]) * K0) * K2 % WORD
    if n < 8:
        return pair(n + 8 * number(data[:4]), number(data[-4:]), m)
    if n <= 16:
        return pair(right(w(-8), 37) * m + w(0) + K2, (right(w(0) + K2, 25) + w(-8)) * m, m)
    if n <= 32:
        return pair(*quad(w(0) * K1, w(8), w(-8) * m, w(-16) * K2, K2), m)
    if n <= 64:
        y, u = quad(w(0) * K2, w(8), w(-8) * m, w(-16) * K2, K2)
        return pair(*quad(w(16) * m, w(24), (y + w(-32)) * m, (pair(y, u, m) + w(-24)) * m, w(0) * K2), m)
    return long_fingerprint(data)


def long_fingerprint(data):
    def half(words, a, b):
        total = a + sum(words[:3])
        return total + words[3], right(b + a + words[0] + words[3], 21) + right(total, 44) + a + words[0]

    x, y = 81 * K2 + number(data[:8]), 81 * K1 + 113
    z, v0, v1, w0, w1, m, factor = fold(y * K2 + 113) * K2, 0, 0, 0, 0, K1, 1
    for at in [*range(0, (len(data) - 1) // 64 * 64, 64), -64]:
        if at < 0:
            m, factor, w0 = K1 + 2 * (z % 256), 9, w0 + (len(data) - 1) % 64
            v0, w0 = v0 + w0, v0 + 2 * w0
        words = struct.unpack("<8Q", data[at:][:64])
        x = right(x + y + v0 + words[1], 37) * m ^ factor * w1
        y = right(y + v1 + words[6], 42) * m + factor * v0 + words[5]
        z = right(z + w0, 33) * m
        (v0, v1), (w0, w1) = half(words[:4], v1 * m, x + w0), half(words[4:], z + w1, y + words[2])
        x, z = z, x
    return pair(pair(v0, w0, m) + fold(y) * K0 + z, pair(v1, w1, m) + x, m)


def siphash(data, k0, k1):
    start = struct.unpack(">4Q", b"somepseudorandomlygeneratedbytes")
    v = [word ^ key % WORD for word, key in zip(start, (k0, k1, k0, k1), strict=True)]

    def stir(rounds):
        for to, of, bits, swing in rounds * [(0, 1, 13, 32), (2, 3, 16, 0), (0, 3, 21, 0), (2, 1, 17, 32)]:
            v[to] = (v[to] + v[of]) % WORD
            v[of] = left(v[of], bits) ^ v[to]
            v[to] = left(v[to], swing)

    for (word,) in struct.iter_unpack("<Q", data + bytes(7 - len(data) % 8) + bytes([len(data) % 256])):
        v[3] ^= word
        stir(2)
        v[0] ^= word
    v[2] ^= 0xFF
    stir(4)
    return v[0] ^ v[1] ^ v[2] ^ v[3]


def murmur3(data, seed, *, spark=False):
    def scrambled(block):
        return left(block * 0xCC9E2D51, 15, 32) * 0x1B873593

    whole = len(data) // 4 * 4
    blocks, tail = [number(data[at : at + 4]) for at in range(0, whole, 4)], data[whole:]
    if spark:
        blocks, tail = blocks + [signed(byte, 8) for byte in tail], b""
    state = seed
    for block in blocks:
        state = left(state ^ scrambled(block), 13, 32) * 5 + 0xE6546B64
    state = (state ^ scrambled(number(tail)) ^ len(data)) % 2**32
    for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1):
        state = (state ^ state >> shift) * factor % 2**32
    return signed(state, 32)
