"""Keyed hashes of many texts at once: SipHash-2-4 (Aumasson and Bernstein, 2012).

Python's libraries hash one text in a call, which would cost more than the rest of an update.
"""

import hashlib
from functools import cache
from typing import Any

import numpy as np

from algorithms.core.arrays import Array, Ragged
from algorithms.core.compiled import loop, step

_State = tuple[Any, Any, Any, Any]


def derive_key(secret: bytes, purpose: str) -> bytes:
    """A 16-byte key that tells nothing about the keys for other purposes."""
    return hashlib.blake2b(secret, digest_size=16, person=purpose.encode()).digest()


@cache
def rank_key(seed: int) -> bytes:
    return derive_key(str(seed).encode(), "rank")


def keyed_hashes(texts: Ragged, key: bytes) -> Array:
    """One uint64 for each text."""
    hashes = np.empty(texts.size, np.uint64)
    hash_all(texts, np.frombuffer(key, "<u8"), hashes)
    return hashes


@loop
def hash_all(texts: Ragged, key: Array, hashes: Array) -> None:
    """`keyed_hashes` for kernels, with the key as two little-endian words."""
    for row in range(len(hashes)):
        hashes[row] = keyed_hash(texts.values, texts.offsets[row], texts.offsets[row + 1], key)


@step
def keyed_hash(data: Array, start: int, end: int, key: Array) -> np.uint64:
    """The hash of `data[start:end]`, with the key as two little-endian words."""
    state = (
        key[0] ^ np.uint64(0x736F6D6570736575),
        key[1] ^ np.uint64(0x646F72616E646F6D),
        key[0] ^ np.uint64(0x6C7967656E657261),
        key[1] ^ np.uint64(0x7465646279746573),
    )
    tail = end - (end - start) % 8
    for position in range(start, tail, 8):
        state = _absorb(state, _word(data, position, 8))
    length_byte = np.uint64(end - start) << np.uint64(56)
    a, b, c, d = _absorb(state, _word(data, tail, end - tail) | length_byte)
    a, b, c, d = _round(_round(_round(_round((a, b, c ^ np.uint64(0xFF), d)))))
    return a ^ b ^ c ^ d


@step
def _word(data: Array, start: int, count: int) -> np.uint64:
    word = np.uint64(0)
    for index in range(count):
        word |= np.uint64(data[np.uint64(start + index)]) << np.uint64(8 * index)
    return word


@step
def _absorb(state: _State, word: np.uint64) -> _State:
    a, b, c, d = state
    a, b, c, d = _round(_round((a, b, c, d ^ word)))
    return a ^ word, b, c, d


@step
def _round(state: _State) -> _State:
    a, b, c, d = state
    a = a + b
    c = c + d
    b = _rotate(b, 13) ^ a
    d = _rotate(d, 16) ^ c
    a = _rotate(a, 32) + d
    c = c + b
    b = _rotate(b, 17) ^ c
    d = _rotate(d, 21) ^ a
    return a, b, _rotate(c, 32), d


@step
def _rotate(word: np.uint64, bits: int) -> np.uint64:
    return (word << np.uint64(bits)) | (word >> np.uint64(64 - bits))
