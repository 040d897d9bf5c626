"""Turns the behaviour log into a model's inputs, with the same code for training and for serving.

The sorted log, or live events, go in. Each request's history, candidates and signals come out. Read
contract.py first: it defines what the inputs mean. Then follow offline/ for training, or online/ for serving.
Both end in signals/assemble.py.
"""
