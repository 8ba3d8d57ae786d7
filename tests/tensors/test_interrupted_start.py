"""Ctrl-C while cuinv starts on torch ends that call, and does no harm to the next."""

import os
import textwrap

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="each trial needs a fresh fork")

# Each trial strikes at one of the Python calls that `start` makes, and then tries everything again.
TRIALS = """
import os, signal, sys, traceback, torch, cuinv

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts by ignoring it

def strike_at(moment):
    calls = 0
    def watch(frame, event, arg):
        nonlocal calls
        calls += bool(counts(frame))
        if calls == moment:
            sys.settrace(None)
            strike()
    sys.settrace(watch)
    try:
        start()
    except KeyboardInterrupt as error:
        sys.last_value = error  # as an interactive session keeps it
        return 0
    finally:
        sys.settrace(None)
    return calls

def in_a_fork(function):
    if not os.fork():
        try:
            os._exit(function())
        except BaseException:
            traceback.print_exc()
            os._exit(255)
    return os.waitstatus_to_exitcode(os.wait()[1])

def trial(moment):
    assert strike_at(moment) == 0, f"call {moment} was not interrupted"
    afterwards()
    return 0

print([in_a_fork(lambda: trial(moment)) for moment in moments])
"""
FIRST_CALL = """
def start():
    a = torch.eye(2, requires_grad=True)
    cuinv.det(cuinv.inv(a)).backward()
    assert a.grad.tolist() == [[-1, 0], [0, -1]]

def afterwards():
    start()
    assert cuinv.precision.float_function(torch.inverse)(torch.eye(1).half()) == 1
"""
PATCH = """
def start():
    cuinv.patch_torch().undo()

def afterwards():
    assert "patch" not in torch.compiler.config.cache_key_tag
    try:
        torch.eye(2).half().inverse()
    except RuntimeError:
        with cuinv.patch_torch():
            assert torch.eye(2).half().inverse().det() == 1
    else:
        raise AssertionError("the patch stayed on")
"""


def assert_recovers(python, scenario, moments, counts, strike):
    definitions = f"""
        moments = {moments}
        def counts(frame): return {counts}
        def strike(): {strike}
    """
    script = scenario + textwrap.dedent(definitions) + TRIALS
    assert python(script, timeout=600) == f"{[0] * len(moments)}\n"


CTRL_C, RAISE = "signal.raise_signal(signal.SIGINT)", "raise KeyboardInterrupt"


def test_ctrl_c_in_the_first_call(python):
    assert_recovers(python, FIRST_CALL, [2**k for k in range(2, 14)], "True", CTRL_C)


def test_an_exception_while_the_ops_are_registered(python):
    registering = "frame.f_code.co_name in ('define', 'impl')"
    assert_recovers(python, FIRST_CALL, [1, 2, 30, 80], registering, RAISE)


def test_ctrl_c_while_the_patch_is_imported(python):
    importing = "frame.f_code.co_name == '<module>' and 'cuinv' in frame.f_globals['__name__']"
    assert_recovers(python, PATCH, [1, 6, 12], importing, CTRL_C)


@pytest.mark.parametrize("strike", [CTRL_C, RAISE])
def test_while_the_patch_is_registered(python, strike):
    scenario = "import cuinv.torch" + PATCH
    assert_recovers(python, scenario, [1, 9, 20, 30], "frame.f_code.co_name == 'impl'", strike)
