"""Each term's equation, as `forward(features, weights)`, which returns what it adds to each event's logit.

x_i is feature i's value and f(i) its field. With the gains a and c fixed at 1 these are the textbook terms.
`weights` has each event's own copy of those that it meets: [E, *shape] if they are dense, [E, n, *shape] by row, and
[E, pairs] by slot, for E events of n features in F fields. A term with slots also has `slots(features, count)`.
"""
