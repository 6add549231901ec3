"""Linked lists of numbered items, in flat arrays."""

from typing import NamedTuple

import numpy as np

from algorithms.core.arrays import Array, grown
from algorithms.core.compiled import step

END = -1
_Number = int | np.int64  # Of a list.


class Lists(NamedTuple):
    """Doubly linked lists, which an item leaves in constant time. It is in at most one of them."""

    first: Array  # By list.
    following: Array  # By item, as is the next.
    preceding: Array

    @classmethod
    def empty(cls, lists: int, items: int) -> "Lists":
        return cls(
            np.full(lists, END, np.int32), np.zeros(items, np.int32), np.zeros(items, np.int32)
        )

    def with_capacity(self, lists: int = 0, items: int = 0) -> "Lists":
        links = grown(self.following, items), grown(self.preceding, items)
        return Lists(grown(self.first, lists, END), *links)


@step
def link(lists: Lists, number: _Number, item: int) -> None:
    """Put an item at the front of a list."""
    head = lists.first[number]
    lists.following[item] = head
    lists.preceding[item] = END
    if head != END:
        lists.preceding[head] = item
    lists.first[number] = item


@step
def unlink(lists: Lists, number: _Number, item: int) -> None:
    before = lists.preceding[item]
    after = lists.following[item]
    if before == END:
        lists.first[number] = after
    else:
        lists.following[before] = after
    if after != END:
        lists.preceding[after] = before


@step
def unchain(first: Array, following: Array, number: _Number, item: int) -> None:
    """Take an item out of a singly linked list, such as a short chain in a hash table."""
    before = first[number]
    if before == item:
        first[number] = following[item]
    else:
        while following[before] != item:
            before = following[before]
        following[before] = following[item]
