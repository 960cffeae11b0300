"""Each function uses one feature of jax and checks its values. The arguments name the ones to run."""

import glob
import subprocess
import sys
import tempfile
import traceback

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

jax.distributed.initialize()
COUNT = jax.device_count()
MESH = Mesh(np.array(jax.devices()), ("x",))


def machine():
    assert jax.default_backend() == "tpu" and jax.local_device_count() == COUNT
    assert glob.glob("/sys/bus/pci/devices/*/vendor")
    assert glob.glob("/dev/vfio/[0-9]*") or glob.glob("/dev/accel*")


def small_values():
    assert int(jnp.arange(10).sum()) == 45
    order = jax.random.permutation(jax.random.key(0), 100)
    with jax.default_device(jax.devices("cpu")[0]):
        assert order.tolist() == jax.random.permutation(jax.random.key(0), 100).tolist()
    matrix = np.arange(3000, dtype=np.float32).reshape(1000, 3)
    assert (np.asarray(jnp.asarray(matrix.T) + 1) == matrix.T + 1).all()
    assert (np.asarray(jax.device_put(matrix[::-2])) == matrix[::-2]).all()
    assert (jnp.arange(4).astype(jnp.int4).astype(jnp.bfloat16) * 2).tolist() == [0, 2, 4, 6]
    assert jnp.zeros((0, 3)).sum() == 0


def counter_in_a_large_step():
    @jax.jit
    def step(state):
        weights = state["weights"] @ state["weights"]
        key, _ = jax.random.split(state["key"])
        return (
            {"weights": weights, "key": key, "step": state["step"] + 1},
            weights.sum(),
            jnp.isfinite(weights).all(),
        )

    state = {"weights": jnp.ones((8192, 8192)), "key": jax.random.key(1), "step": jnp.int32(0)}
    while state["step"] < 5:
        state, loss, is_finite = step(state)
        assert is_finite and jnp.isfinite(loss) and 1 / float(loss)
    assert state["step"] == 5


def sharded():
    rows = jax.device_put(np.arange(COUNT * 2.0), NamedSharding(MESH, P("x")))
    assert np.asarray(jax.jit(lambda x: x * x.sum())(rows))[1] == COUNT * (2 * COUNT - 1)
    total = jax.shard_map(lambda x: jax.lax.psum(x, "x"), mesh=MESH, in_specs=P("x"), out_specs=P())(rows)
    assert total.tolist() == [COUNT * (COUNT - 1), COUNT * COUNT]
    sums = jax.pmap(lambda x: jax.lax.psum(x, "i") + jax.lax.axis_index("i"), "i")(jnp.ones(COUNT))
    assert sums.tolist() == [COUNT + device for device in range(COUNT)]


def pallas():
    def double(source, target):
        target[...] = source[...] * 2

    ones = jnp.ones((256, 256))
    assert np.asarray(pl.pallas_call(double, jax.ShapeDtypeStruct(ones.shape, ones.dtype))(ones)).shape == (
        256,
        256,
    )


def pallas_with_semaphores():
    def copy(source, target, scratch, done):
        pltpu.async_copy(source, scratch, done).wait()
        target[...] = scratch[...]

    ones, anywhere = jnp.ones((256, 256)), pl.BlockSpec(memory_space=pl.ANY)
    scratch = [pltpu.VMEM(ones.shape, ones.dtype), pltpu.SemaphoreType.DMA]
    assert pl.pallas_call(copy, ones, in_specs=[anywhere], scratch_shapes=scratch)(ones).shape == ones.shape


def callbacks():
    seen = []

    @jax.jit
    def small(x):
        jax.lax.fori_loop(0, 3, lambda i, _: jax.debug.callback(lambda i: seen.append(int(i)), i), None)
        doubled = jax.pure_callback(lambda a, b: a + b, x, x, x)
        io_callback(lambda a: seen.append(a.tolist()), None, doubled, ordered=True)
        return doubled + 1

    assert small(jnp.arange(6.0).reshape(2, 3))[1].tolist() == [7, 9, 11]
    jax.effects_barrier()
    assert sorted(seen, key=str) == [0, 1, 2, [[0, 2, 4], [6, 8, 10]]]

    @jax.jit
    def large(x, step):
        jax.debug.callback(lambda step: seen.append(int(step)), step)
        jax.debug.callback(lambda loss: seen.append("loss"), x.sum())
        jax.lax.cond(jnp.isnan(x.sum()), lambda: jax.debug.callback(lambda: seen.append("nan")), lambda: None)
        return x + 1

    seen.clear()
    large(jax.device_put(jnp.ones((8192, 8192)), NamedSharding(MESH, P("x"))), 7)
    jax.effects_barrier()
    assert sorted(seen, key=str) == [7, "loss"]


def in_use(device=0):
    return jax.devices()[device].memory_stats()["bytes_in_use"]


def donation():
    before = in_use()
    old = jnp.ones((16384, 16384))
    new = jax.jit(lambda x: x + 1, donate_argnums=0)(old)
    assert old.is_deleted() and in_use() - before == 2**30
    del new
    assert in_use() == before


def offloading():
    on_chip = NamedSharding(MESH, P())
    on_host = on_chip.with_memory_kind("pinned_host")
    before = in_use()
    parked = jax.jit(lambda: jnp.ones((16384, 16384)), out_shardings=on_host)()
    assert parked.sharding.memory_kind == "pinned_host" and in_use() - before < 2**20
    small = jax.device_put(jnp.arange(4.0), on_host)
    assert jax.jit(lambda x: jax.device_put(x, on_chip) + 1)(small).tolist() == [1, 2, 3, 4]


def compilation_cache():
    program = "import jax; print(jax.jit(lambda x: x * 3)(2))"
    with tempfile.TemporaryDirectory() as folder:
        settings = [
            "env",
            f"JAX_COMPILATION_CACHE_DIR={folder}",
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0",
        ]
        command = [*settings, "JAX_LOGGING_LEVEL=DEBUG", sys.executable, "-c", program]
        first, second = (subprocess.run(command, capture_output=True, text=True) for _ in range(2))
    assert first.stdout == second.stdout == "6\n", second.stderr[-2000:]
    assert "cache hit" in second.stderr and "cache hit" not in first.stderr
    assert "The virtual TPU lacks" not in first.stderr


def ahead_of_time():
    compiled = jax.jit(lambda x: x @ x).lower(jax.ShapeDtypeStruct((1024, 1024), "float32")).compile()
    assert compiled.memory_analysis().argument_size_in_bytes == 4 * 1024 * 1024
    assert compiled.cost_analysis()["flops"] > 2e9 and "HloModule" in compiled.as_text()


def own_exceptions():
    def failing():
        return [jnp.ones(3) + 1, {}["missing"]]

    def failing_callback(_):
        raise ValueError("from the callback")

    for function, text in (
        (failing, "missing"),
        (
            lambda: jax.pure_callback(failing_callback, jnp.ones(1), jnp.ones(1)).block_until_ready(),
            "the callback",
        ),
    ):
        try:
            function()
        except Exception as error:
            assert text in str(error) and not isinstance(error, SystemError), error
        else:
            raise AssertionError("nothing was raised")


def profiler():
    with tempfile.TemporaryDirectory() as folder, jax.profiler.trace(folder):
        assert jnp.ones(2).sum() == 2


def many_arguments():
    # Above 2000, jax passes them as one tuple.
    arrays = [jax.device_put(np.full(COUNT, number), NamedSharding(MESH, P("x"))) for number in range(2001)]
    last, first = jax.jit(lambda given: (given[-1] + 1, given[0]), keep_unused=True, donate_argnums=0)(arrays)
    assert last.tolist() == [2001] * COUNT and first.sharding.spec == P("x")


failed = False
for name in sys.argv[1:]:
    try:
        globals()[name]()
        print("passed", name)
    except Exception:
        traceback.print_exc()
        failed = True
sys.exit(failed)
