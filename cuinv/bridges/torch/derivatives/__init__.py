"""The derivatives. They are written with cuinv's own ops, which autocast does not reach.

In the formulas G is a result's gradient, and dA an operand's tangent.
"""
