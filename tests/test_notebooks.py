"""How the Kaggle notebook finds tpuenv. The integration tests run the notebooks whole."""

import json

import pytest


def source_found(shipped, inputs):
    cells = json.loads((shipped / "notebooks/kaggle.ipynb").read_text())["cells"]
    lines = [line for cell in cells[:4] if cell["cell_type"] == "code" for line in [*cell["source"], "\n"]]
    python = "".join(line for line in lines if not line.startswith(("!", "%")))
    exec(python.replace("/kaggle/input", str(inputs)), names := {})
    return names["SOURCE"]


@pytest.mark.parametrize(
    "dataset", ["tpuenv", "datasets/someone/tools", "datasets/someone/tools/tpuenv-main"]
)
@pytest.mark.parametrize("content", ["src/tpuenv", "tpuenv-0.1.0-py3-none-any.whl"])
def test_a_wheel_or_the_source_is_found_in_either_layout(shipped, tmp_path, dataset, content):
    (tmp_path / "other/data").mkdir(parents=True)
    (tmp_path / dataset / content).mkdir(parents=True)
    assert source_found(shipped, tmp_path) == tmp_path / dataset / content.removesuffix("src/tpuenv")


def test_no_dataset_stops_the_notebook_with_the_next_step(shipped, tmp_path):
    with pytest.raises(FileNotFoundError, match="Add its wheel or its source"):
        source_found(shipped, tmp_path)
