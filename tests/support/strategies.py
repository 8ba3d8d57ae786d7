"""Random layouts, for Hypothesis."""

from hypothesis import strategies as st

from support.layouts import Arrangement


def arrangements(rank, is_free, may_swap):
    def for_each_axis(*values):
        return st.lists(st.sampled_from(values), min_size=rank, max_size=rank)

    rows_first = list(range(rank))[::-1]
    return st.builds(
        Arrangement,
        order=st.sampled_from([rows_first, rows_first[1::-1] + rows_first[2:]])
        | st.permutations(rows_first),
        steps=st.just([1] * rank) | for_each_axis(1, 2, *[-1, -2] * is_free),
        gaps=st.just([0] * rank) | for_each_axis(0, 1, 3),
        offset=st.integers(0, 17),
        in_bytes=st.booleans() if is_free else st.just(False),
        swapped=st.booleans() if may_swap else st.just(False),
    )
