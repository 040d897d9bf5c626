"""Text is split into words, and vectors are reduced to coordinates."""

import re

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqrank.features.encoding.projection import Projection, usable_vectors
from seqrank.features.encoding.words import MAX_CHARACTERS, MAX_WORDS, positions, word_index, word_lists


def words(text):
    return word_lists(pa.array([text], pa.string()))[0].as_py()


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Crème BRÛLÉE!", "creme  brulee"),
        ("cafe\u0301", "café"),
        ("men's mugs, mugs", "men mug"),
        ("\uff35\uff33\uff22-c", "usb\nC"),
        ("ЧАШКА", "чашка"),
    ],
)
def test_spellings_of_the_same_words(one, other):
    assert words(one) == words(other) != []


def test_different_words_stay_apart():
    assert len(words("gas ga glass gla किताब कातिब 😀 😁 12 21")) == 10
    assert words(None) == words("") == words(" - ") == []


def test_a_word_is_found_in_a_script_without_spaces():
    assert set(words("茶杯")) < set(words("红色茶杯套装"))
    assert not set(words("杯茶")) < set(words("红色茶杯套装"))


def test_hashes_never_change_since_bundles_hold_them():
    assert words("red mug") == [1076113478, 1594533999]


def test_a_long_text_is_read_up_to_the_limits():
    assert words(" ".join(map(str, range(500)))) == words(" ".join(map(str, range(MAX_WORDS))))
    assert words("é" + " " * (MAX_CHARACTERS - 2) + "ab") == words("e a")


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.none() | st.text(max_size=90) | st.text("abcAB -,.7", max_size=40), max_size=6))
def test_a_texts_words_do_not_depend_on_its_neighbours(texts):
    together = word_lists(pa.array(["first", *texts], pa.large_string())[1:]).to_pylist()
    assert together == [*map(words, texts)]
    for text, own in zip(texts, together, strict=True):
        if text and re.fullmatch(r"[abcAB ,.7-]*", text):
            assert len(own) == len(set(re.findall(r"\w+", text.lower())))


@pytest.mark.parametrize("size", [0, 1, 3, 4, 1000])
def test_the_index_finds_exactly_the_known_words(size):
    every = np.random.default_rng(0).permutation(5000)[:2000].astype(np.int32) * 64
    found = positions(every[:size], word_index(every[:size]), every[:, None], 0)[:, 0]
    assert found.tolist() == [*range(size), *[-1] * (2000 - size)]


def test_a_projection_keeps_the_cosines_of_vectors_around_their_centre():
    random = np.random.default_rng(0)
    vectors = random.normal(size=(50, 4)) @ random.normal(size=(4, 30))
    centred = (units := vectors / np.linalg.norm(vectors, axis=1, keepdims=True)) - units.mean(axis=0)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True)
    directions = Projection.principal(vectors, 4).coordinates(vectors)[:, :-1]
    np.testing.assert_allclose(directions @ directions.T, centred @ centred.T, atol=1e-5)


def test_a_vector_of_another_length_or_without_a_direction_is_unknown():
    lists = [[9, 9], None, [1, 2], [1], [0, 0], [np.inf, 1], [None, 1], [3, 4]]
    rows, vectors = usable_vectors(pa.array(lists, pa.list_(pa.float32()))[1:], 2)
    assert (rows.tolist(), vectors.tolist()) == ([1, 6], [[1, 2], [3, 4]])
