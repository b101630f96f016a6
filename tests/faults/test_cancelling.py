"""One token ends a job wherever it waits or computes."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import irrun
from irrun._support.cancel import Cancelled, Token, carried, checkpoint, in_background

NEGATE = """func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = stablehlo.negate %x : tensor<2xf32>
  return %0 : tensor<2xf32>
}"""


def test_the_engine_stops_for_an_outer_token_and_says_whose():
    outer, inner = Token(), Token()
    outer.cancel("Out of time")
    outer.cancel("A later reason")
    with pytest.raises(Cancelled, match=r"^Out of time$") as caught, outer.active(), inner.active():
        irrun.run(NEGATE)
    assert caught.value.token is outer
    np.testing.assert_array_equal(irrun.run(NEGATE, (np.float32([1, 2]),)).outputs[0], [-1, -2])


def test_tokens_reach_another_thread_only_when_carried():
    with Token(background=True).active() as token, ThreadPoolExecutor(1) as pool:
        assert pool.submit(carried(in_background)).result() and not pool.submit(in_background).result()
        token.cancel()
        assert isinstance(pool.submit(carried(checkpoint)).exception(), Cancelled)
        assert pool.submit(checkpoint).exception() is None


def test_a_wait_for_a_compiler_ends_and_takes_its_worker_along(tmp_path):
    started, token = tmp_path / "pid", Token()

    def hanging(program, inputs):
        import os

        started.with_suffix(".part").write_text(str(os.getpid()))
        started.with_suffix(".part").rename(started)
        time.sleep(600)

    def cancel():
        deadline = time.monotonic() + 120
        while not started.exists() and time.monotonic() < deadline:
            time.sleep(0.02)
        token.cancel()

    threading.Thread(target=cancel, daemon=True).start()
    with pytest.raises(Cancelled), token.active():
        irrun.check(NEGATE, backend=hanging)
    assert not psutil.pid_exists(int(started.read_text()))
