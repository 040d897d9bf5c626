"""The ranking models (DIN, DMR, RIB and a baseline), and the code that trains and exports them.

A `Dataset` from `features.offline` goes in, and a bundle with an ONNX graph comes out. Read base.py first: it
is the shortest model. network.py defines the interface that every model implements.
"""
