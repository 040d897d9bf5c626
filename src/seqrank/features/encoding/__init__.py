"""Encodes raw ids and field values as the integer codes and scaled numbers that a model reads.

Read vocabulary.py first. item_encoder.py applies a vocabulary to every version of every item.
content_encoder.py encodes text and vectors, with words.py, projection.py and sentence_model.py.
"""
