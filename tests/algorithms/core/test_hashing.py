import numpy as np

from algorithms.core.arrays import Ragged
from algorithms.core.hashing import keyed_hashes


def test_hash_matches_the_vector_in_the_siphash_paper():
    message = Ragged(np.arange(15, dtype=np.uint8), np.array([0, 15]))
    assert keyed_hashes(message, bytes(range(16)))[0] == 0xA129CA6149BE45E5
