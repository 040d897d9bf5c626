"""The three models as their papers write them: loops over requests and candidates, and no tricks.

Each function takes a network for its weights only, with the embedded `history` and `candidates`.
"""

import torch

from seqrank.features.contract import RESERVED
from seqrank.features.signals.assemble import BEHAVIOR, POSITION
from seqrank.models.layers.blocks import Dice, PReLU


def activate(layer, s):
    """On [rows, units], where the rows are the batch's real positions."""
    if isinstance(layer, Dice):
        norm = layer.normalise
        mean, variance = (
            (s.mean(0), s.var(0, unbiased=False)) if layer.training else (norm.running_mean, norm.running_var)
        )
        p = torch.sigmoid((s - mean) / torch.sqrt(variance + 1e-8))
        return p * s + (1 - p) * layer.alpha * s
    if isinstance(layer, PReLU):
        return torch.where(s > 0, s, layer.slope * s)
    return layer(s.clone())


def through(layers, rows):
    for layer in layers:
        rows = activate(layer, rows)
    return rows


def four_way(q, e):
    return torch.cat([q, e, q - e, q * e])


def events_of(history, request):
    return (history.layout.segment_ids == request).nonzero()[:, 0].tolist()


def each_candidate(candidates):
    requests, count = candidates.items.shape[:2]
    return [(r, c) for r in range(requests) for c in range(count)]


def head(layer, candidates, parts):
    """`parts` holds, for each candidate in turn, the vectors that the model drew from the history."""
    rows = []
    for (r, c), drawn in zip(each_candidate(candidates), parts, strict=True):
        features = [each[r, c % each.shape[1]] for each in candidates.features]
        rows.append(torch.cat([*features, candidates.items[r, c], *drawn]))
    hidden = layer.learnt_proj(layer.normalise(torch.stack(rows)))
    if layer.signals_proj:
        hidden = hidden + layer.signals_proj(candidates.signals.flatten(0, 1))
    return through(layer.rest, hidden).view(candidates.items.shape[:2])


def embedded(actions, history, t):
    return torch.cat(
        [
            table.weight[history.actions[t, column]]
            for column, table in zip(actions.chosen, actions.tables, strict=True)
        ]
    )


def feature_term(features, history, candidates, t, c):
    term = features.actions_proj(embedded(features.actions, history, t)) if features.actions else 0
    return term + features.relations_proj(candidates.relations[t, c]) if features.relations_proj else term


def feature_summary(features, history, candidates, events, c, weights):
    parts = []
    if features.actions:
        parts.append(
            embedded(features.actions, history, events[-1]) if events else torch.zeros(features.actions.width)
        )
    if features.relations_proj:
        parts.append(weights @ candidates.relations[events, c])
    return parts


def din(network, history, candidates):
    e, pairs = history.items, []
    for r, c in each_candidate(candidates):
        for t in events_of(history, r):
            joined = network.join.linear(four_way(candidates.items[r, c], e[t]))
            pairs.append(joined + feature_term(network.attention_features, history, candidates, t, c))
    scores, parts = through(network.unit, torch.stack(pairs))[:, 0], []
    for r, c in each_candidate(candidates):
        events = events_of(history, r)
        weights, scores = scores[: len(events)], scores[len(events) :]
        weights = weights.softmax(0) if network.config.softmax else weights
        interest = weights @ e[events]
        product = [interest * candidates.items[r, c]] * network.config.product
        parts.append(
            [
                interest,
                *product,
                *feature_summary(network.attention_features, history, candidates, events, c, weights),
            ]
        )
    return head(network.head, candidates, parts)


def dmr_attention(attention, history, t, q=None, term=0):
    assert attention.query.chosen in ([BEHAVIOR, POSITION], [BEHAVIOR])
    query = attention.query_proj(embedded(attention.query, history, t))
    query = query if q is None else query + attention.candidate_proj(q)
    if attention.event_proj:
        z = attention.finish[1].weight[0]
        return z @ torch.tanh(query + attention.event_proj(history.items[t]) + term)
    hidden = (
        attention.join.linear(four_way(activate(attention.query_activation, query), history.items[t])) + term
    )
    return through(attention.finish, hidden[None])[0, 0]


def stacked(values):
    return torch.stack(values) if values else torch.zeros(0)


def dmr_user(network, history, events):
    alpha = stacked([dmr_attention(network.user_attention, history, t) for t in events]).softmax(0)
    return through(network.to_user, (alpha @ history.items[events])[None])[0]


def dmr(network, history, candidates):
    config, parts = network.config, []
    for r, c in each_candidate(candidates):
        events, q, drawn = events_of(history, r), candidates.items[r, c], []
        if config.user_to_item:
            v = network.output(candidates.codes[r, c, network.match_column])
            drawn.append((dmr_user(network, history, events) @ v)[None])
        if config.item_to_item:
            terms = [feature_term(network.attention_features, history, candidates, t, c) for t in events]
            raw = stacked(
                [
                    dmr_attention(network.item_attention, history, t, q, term)
                    for t, term in zip(events, terms, strict=True)
                ]
            )
            drawn += [raw.softmax(0) @ history.items[events], raw.sum()[None]]
            drawn += feature_summary(
                network.attention_features, history, candidates, events, c, raw.softmax(0)
            )
        if config.sum_features:
            drawn += [history.items[events].sum(0), q * history.items[events].sum(0)]
        parts.append(drawn)
    return head(network.head, candidates, parts)


def sampled_loss(table, user, target, negatives, softmax, sampled=True):
    """Returns one user's sampled loss against shared negatives, without the accidental hits."""
    odds = table.counts.clamp(min=1) ** 0.75
    odds[:RESERVED] = 0
    codes = torch.tensor([target, *(code for code in negatives.tolist() if code != target)])
    logits = table(codes) @ user
    if not softmax:
        return -torch.log(torch.sigmoid(logits[0])) - torch.log(torch.sigmoid(-logits[1:])).sum()
    return -(logits - sampled * torch.log(odds[codes] / odds.sum())).log_softmax(0)[0]


def dmr_auxiliary(network, history, negatives):
    losses = []
    for r in range(history.layout.requests):
        events = events_of(history, r)
        if len(events) >= 2 and (target := int(history.codes[events[-1], network.match_column])) >= RESERVED:
            softmax = network.config.auxiliary == "sampled_softmax"
            losses.append(
                sampled_loss(
                    network.output, dmr_user(network, history, events[:-1]), target, negatives, softmax
                )
            )
    return network.config.auxiliary_weight * torch.stack(losses).mean()


def recurrent_step(layer, x, h, cell):
    of_x, of_h = layer.weight_ih_l0 @ x + layer.bias_ih_l0, layer.weight_hh_l0 @ h + layer.bias_hh_l0
    if isinstance(layer, torch.nn.LSTM):
        enter, forget, new, leave = (of_x + of_h).chunk(4)
        cell = torch.sigmoid(forget) * cell + torch.sigmoid(enter) * torch.tanh(new)
        return torch.sigmoid(leave) * torch.tanh(cell), cell
    (reset_x, update_x, new_x), (reset_h, update_h, new_h) = of_x.chunk(3), of_h.chunk(3)
    update, new = (
        torch.sigmoid(update_x + update_h),
        torch.tanh(new_x + torch.sigmoid(reset_x + reset_h) * new_h),
    )
    return (1 - update) * new + update * h, cell


def rib_state(network, history, events):
    h = cell = torch.zeros(network.config.hidden)
    steps = [torch.zeros(0, network.config.hidden)]
    for t in events:
        x = torch.cat(
            [history.items[t], *[embedded(network.actions, history, t) for _ in network.actions.chosen[:1]]]
        )
        h, cell = recurrent_step(network.recurrent, x, h, cell)
        steps.append(h[None])
    steps = torch.cat(steps)
    alpha = (torch.tanh(network.attend[0](steps)) @ network.attend[2].weight[0]).softmax(0)
    return torch.cat([alpha @ steps, torch.ones(1)]), alpha


def rib(network, history, candidates):
    logits, parts = [], []
    for r, c in each_candidate(candidates):
        events = events_of(history, r)
        state, alpha = rib_state(network, history, events)
        logits.append(state @ network.output(candidates.codes[r, c, 0]))
        parts.append([state, logits[-1][None], alpha @ candidates.relations[events, c]])
    if network.config.rank_by_logit:
        return torch.stack(logits).view(candidates.items.shape[:2])
    return head(network.head, candidates, parts)


def base(network, history, candidates):
    parts = [[history.items[events_of(history, r)].sum(0)] for r, _ in each_candidate(candidates)]
    return head(network.head, candidates, parts)
