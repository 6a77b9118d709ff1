import doctest
import random
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

from geostreamz.events import keys as keys_module
from geostreamz.events.keys import KeyIndex, mix, stable_hash

GOLDEN = 0x9E3779B97F4A7C15


def text(values):
    return pa.array(values, pa.string())


def slow_mix(value):
    value %= 2**64
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
    return value ^ value >> 31


def slow_hash(key):
    data = key.encode()
    total = (len(data) + 1) * GOLDEN
    for place, start in enumerate(range(0, len(data), 8), 1):
        total += slow_mix(int.from_bytes(data[start : start + 8], "little") * (slow_mix(place * GOLDEN) | 1))
    return slow_mix(total)


def random_key(rng):
    length = rng.choice([0, 1, 2, 3, 7, 8, 9, 16, 39, 40, 41, 48, 49, 200])
    return "".join(rng.choices(rng.choice(["ab\0", "01é船"]), k=length))


def test_docstring_examples():
    failed, tried = doctest.testmod(keys_module)
    assert (failed, bool(tried)) == (0, True)


def test_hashes_never_change():
    assert stable_hash(text(["", "a", "367000140", "Ærø 船", "x" * 100])).tolist() == [
        0xE220A8397B1DCDAF,
        0x8482D36704522080,
        0xD91B699A1528B6C4,
        0xB2DFC1E83A0ECA69,
        0xCDA6F8BAB04A9B0E,
    ]


def test_mix_is_splitmix64_and_leaves_its_input():
    values = np.array([GOLDEN], np.uint64)
    assert mix(values).tolist() == [0xE220A8397B1DCDAF]
    assert values.tolist() == [GOLDEN]


@pytest.mark.parametrize("seed", range(5))
def test_a_hash_depends_on_its_key_alone(seed):
    rng = random.Random(seed)
    keys = [random_key(rng) for _ in range(200)]
    expected = [slow_hash(key) for key in keys]
    for count in (0, 1, 3, 200):
        for start in range(0, 200, 7):
            assert stable_hash(text(keys).slice(start, count)).tolist() == expected[start : start + count]


@pytest.mark.parametrize("pattern", ["{}", "vessel-{:09}", "{:050}"])
def test_similar_keys_spread_evenly(pattern):
    hashes = stable_hash(text([pattern.format(number) for number in range(32_000)]))
    assert len(set(hashes.tolist())) == 32_000
    for shift in (0, 20, 40, 59):
        counts = np.bincount((hashes >> np.uint64(shift)).astype(np.int64) % 32)
        assert 850 < counts.min() <= counts.max() < 1150


@pytest.mark.parametrize("keys", [text(["a", None]), pa.array([1])])
def test_nulls_and_numbers_are_refused(keys):
    with pytest.raises(TypeError, match="text without nulls"):
        KeyIndex().add(keys)


def test_new_keys_are_numbered_as_they_appear():
    index = KeyIndex()
    assert index.find(text(["b"])).tolist() == [-1]
    assert index.add(text(["b", "", "b", "a"])).tolist() == [0, 1, 0, 2]
    assert index.add(text(["z", "a", "c", "z"])).tolist() == [3, 2, 4, 3]
    assert (len(index), index.capacity) == (5, 5)


def test_a_free_slot_has_no_key():
    index = KeyIndex()
    index.remove(index.add(text(["a"])))
    with pytest.raises(IndexError):
        index.keys(np.array([0]))


@pytest.mark.slow
@pytest.mark.parametrize("hash_bits", [64, 3, 0])
@pytest.mark.parametrize("seed", range(3))
def test_the_index_equals_a_dict(seed, hash_bits, monkeypatch):
    if hash_bits < 64:
        monkeypatch.setattr(keys_module, "SECRET_WEIGHT", np.uint64(2 ** (64 - hash_bits) % 2**64))
    rng = random.Random(seed)
    pool = [random_key(rng) for _ in range(2000 if hash_bits == 64 else 60)]
    index, known, most = KeyIndex(), {}, 0
    for _ in range(80):
        keys = rng.choices(pool, k=rng.choice([0, 1, 5, 300]))
        array = text(["before", *keys, "after"])[1:-1]
        found = index.find(array)
        assert found.tolist() == [known.get(key, -1) for key in keys]
        if rng.random() < 0.6:
            for key, slot in zip(keys, index.add(array).tolist(), strict=True):
                assert known.setdefault(key, slot) == slot
        else:
            index.remove(found)
            index.remove(found)
            known = {key: known[key] for key in known.keys() - set(keys)}
        most = max(most, len(known))
        assert (len(index), index.capacity) == (len(known), most)
        assert index.slots().tolist() == sorted(known.values())
        assert index.keys(index.slots()).equals(text(sorted(known, key=known.get)))


def test_a_renewed_key_keeps_its_last_slot_when_the_others_are_removed():
    index = KeyIndex()
    index.add(text(["tug", "a key too long for its head"]))
    assert index.renew(np.array([1, 1, 0])).tolist() == [2, 3, 4]
    assert index.keys(np.array([0, 4])).to_pylist() == ["tug", "tug"]
    index.remove(np.array([0, 1, 2]))
    assert index.find(text(["tug", "a key too long for its head"])).tolist() == [4, 3]
    index.remove(np.array([4]))
    assert index.find(text(["tug"])).tolist() == [-1]


def test_churn_reuses_slots_and_room():
    index = KeyIndex()
    index.add(text(["stays"]))
    sizes = []
    for turn in range(300):
        index.remove(index.add(text([f"{turn:04}-{number:04}" for number in range(200)])))
        sizes.append(sum(part.nbytes for part in vars(index).values() if isinstance(part, np.ndarray)))
    assert index.capacity == 201
    assert max(sizes[20:]) <= max(sizes[:20])
    assert index.find(text(["stays"])).tolist() == [0]


def test_one_long_key_does_not_widen_the_others():
    long = "x" * 1_000_000
    keys = text([long + "a", *map(str, range(5000)), long + "b"])
    index = KeyIndex()
    tracemalloc.start()
    slots = index.add(keys)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert slots.tolist() == index.find(keys).tolist() == list(range(5002))
    assert peak < 20 * keys.nbytes


def test_keys_that_differ_only_in_length_or_past_their_heads_stay_apart():
    keys = text([letter * length + end for letter in "a\0\xff" for length in range(1, 20) for end in ("", "b")])
    assert KeyIndex().add(keys).tolist() == list(range(len(keys)))
