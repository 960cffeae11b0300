"""What is said to libtpu, and how its answers are read and judged."""

import contextlib
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from smoke.harness import compiled, environment
from smoke.judging import judge
from smoke.model import report, spec, topology
from smoke.model.report import NotPassed
from smoke.xla import hlo, protobuf
from smoke.xla.options import Options

SEEDED = settings(derandomize=True, max_examples=40, deadline=None)
FIELDS = st.lists(st.tuples(st.integers(1, 2**29 - 1), st.integers(0, 2**64 - 1) | st.binary(max_size=200)))
COUNTED_AS = {
    "all-reduce": "all-reduce",
    "all-gather-start": "all-gather",
    "all-gather-done": None,
    "reduce-scatter": "reduce-scatter",
    "reduce": None,
    "fusion": None,
}


def accelerator(name, shape, devices, hosts=1):
    return spec.Accelerator(name, hosts, devices, devices // hosts, devices, "TPU", "0x0", shape, 16)


@SEEDED
@given(FIELDS)
def test_fields_survive_the_wire(fields):
    assert list(protobuf.fields(b"".join(protobuf.field(*pair) for pair in fields))) == fields


@SEEDED
@given(st.binary(max_size=40))
def test_any_bytes_are_read_or_refused(data):
    with contextlib.suppress(ValueError):
        assert all(value in data for _, value in protobuf.fields(data) if isinstance(value, bytes))


def test_known_encodings():
    assert protobuf.field(1, 150) + protobuf.field(2, b"hi") == bytes.fromhex("089601 12026869")
    assert protobuf.varint(-1) == b"\xff" * 9 + b"\x01"
    assert list(protobuf.fields(bytes.fromhex("0d01000000 110200000000000000"))) == [(1, 1), (2, 2)]


@pytest.mark.parametrize("data", ["0896", "120568", "0d0100", "0b", "08" + "ff" * 11])
def test_broken_messages_are_refused(data):
    with pytest.raises(ValueError):
        list(protobuf.fields(bytes.fromhex(data)))


@SEEDED
@given(st.integers(1, 300))
def test_options_give_each_partition_its_device(count):
    options = hlo.spmd_options(count)
    ((number, build),) = protobuf.fields(options)
    assert number == 3
    assert dict(protobuf.fields(build)).items() >= {4: 1, 5: count, 6: 1}.items()
    assert Options.read(options).assignment == {device: (0, device) for device in range(count)}


@SEEDED
@given(
    st.lists(st.sampled_from(sorted(COUNTED_AS))), st.sampled_from(["f32[]", "(f32[8]{0:T(128)S(1)}, u32[])"])
)
def test_both_forms_of_a_program_give_the_same_collectives(opcodes, shape):
    expected = Counter(filter(None, map(COUNTED_AS.get, opcodes)))
    # Names, operands and metadata mention collectives without being any.
    line = '  %all-reduce.1 = {} {}(%all-gather.2), metadata={{op_name="a all-to-all(b)"}}\n'
    assert hlo.collectives_in_text("".join(line.format(shape, opcode) for opcode in opcodes)) == expected
    name = protobuf.field(1, b"all-reduce")
    body = b"".join(protobuf.field(2, name + protobuf.field(2, opcode.encode())) for opcode in opcodes)
    assert hlo.collectives_in_module(hlo.module_of("hlo", protobuf.field(3, body))) == expected


def test_unknown_form_of_program_is_refused():
    with pytest.raises(ValueError, match="unknown format 'mlir'"):
        hlo.module_of("mlir", b"")


@pytest.mark.parametrize(
    ("row", "name", "bounds", "config"),
    [
        (("v3-32", "4x4", 32, 4), "v3:4x4", [2, 2, 1], None),
        (("v4-32", "2x2x4", 16, 4), "v4:2x2x4", [2, 2, 1], "megacore"),
        (("v5litepod-8", "2x4", 8), "v5e:2x4", [2, 4, 1], None),
        (("v6e-1", "1x1", 1), "v6e:1x1", [1, 1, 1], None),
        (("tpu7x-8", "2x2x1", 8), "tpu7x:2x2x1", [2, 2, 1], None),
    ],
)
def test_topologies(row, name, bounds, config):
    target = topology.target(accelerator(*row))
    options = target["options"]
    assert target["topology"] == name
    assert (options["chips_per_host_bounds"], options.get("chip_config_name")) == (bounds, config)


def test_a_spec_with_a_bad_topology_is_refused(spec_data):
    spec_data["accelerators"]["v4-8"]["topology"] = "2x"
    with pytest.raises(ValueError, match="'topology' must look like"):
        spec.parse(spec_data)


def test_kinds_must_match_under_either_name():
    expected = judge.Devices("tpu", 4, 4, "TPU v5 lite")
    compiled.judge_devices({"count": 4, "kinds": ["TPU v5e"]}, expected, "It")
    with pytest.raises(NotPassed, match="as TPU v5, but it is TPU v5 lite"):
        compiled.judge_devices({"count": 4, "kinds": ["TPU v5"]}, expected, "It")


def test_only_one_device_may_go_without_collectives():
    compiled.judge_collectives({"count": 1, "collectives": {}})
    with pytest.raises(NotPassed, match="no collective"):
        compiled.judge_collectives({"count": 2, "collectives": {}})


def test_memory_must_be_reported_and_fit():
    chip = accelerator("v6e-1", "1x1", 1)
    nothing = {"generated_code": 0, "argument": 0, "output": 0, "alias": 0, "temp": 0}
    full = {**nothing, "argument": 16 << 30, "output": 9, "alias": 9}
    assert compiled.judge_memory({"memory": full}, chip) == 16 << 30
    for sizes, words in ((nothing, "no memory"), ({**full, "alias": 8}, "has 16 GiB")):
        with pytest.raises(NotPassed, match=words):
            compiled.judge_memory({"memory": sizes}, chip)


def test_a_job_s_variables_do_not_reach_the_compiler():
    job = {"TPU_LOG_DIR": "/tmp/tpu_logs", "TPU_WORKER_HOSTNAMES": "a,b", "TPU_VISIBLE_CHIPS": "0"}
    env = environment.compiling(job, accelerator("v6e-1", "1x1", 1), 1)
    assert not job.items() & env.items()
    assert (env["TPU_SKIP_MDS_QUERY"], env["JAX_PLATFORMS"], env["PJRT_DEVICE"]) == ("1", "cpu", "CPU")


def test_only_a_missing_libtpu_excuses_a_skip():
    def status(*checks):
        return report.Report("simulated", "v4-8", True, checks=list(checks)).exit_status()

    passed, absent = report.Result("a", "passed"), report.Result("b", evidence={"absent": "libtpu"})
    assert (status(passed, absent), status(absent), status(passed, report.Result("c"))) == (0, 1, 1)
