"""Runs MaxText's own trainer on a tiny model, with the batch split over all devices."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from .. import load, note
from ..on_jax import devices

_SETTINGS = {
    "run_name": "smoke",
    "dataset_type": "synthetic",
    "base_emb_dim": 32,
    "base_mlp_dim": 64,
    "base_num_decoder_layers": 1,
    "base_num_query_heads": 2,
    "base_num_kv_heads": 2,
    "head_dim": 16,
    "max_prefill_predict_length": 4,
    # The default is a Pallas kernel, whose values only a real chip can compute.
    "attention": "dot_product",
    "dtype": "float32",
    "learning_rate": 0.003,
    "warmup_steps_fraction": 0,
    # So small a model can't be divided among many devices.
    "ici_data_parallelism": -1,
    "ici_fsdp_parallelism": 1,
    # libtpu joins a slice's hosts by itself.
    "skip_jax_distributed_system": True,
    "enable_checkpointing": False,
    "enable_goodput_recording": False,
    "enable_tensorboard": False,
    "monitor_goodput": False,
    "log_config": False,
    # A cached executable would prove nothing about the compiler.
    "jax_cache_dir": "''",
}


def train(steps: int, vocabulary: int, length: int, rows_per_device: int) -> dict[str, Any]:
    note(doing="importing MaxText's trainer")
    trainer = load("maxtext.trainers.pre_train.train")
    found = devices()
    note(doing="training with MaxText")
    metrics = Path("metrics.jsonl").resolve()
    settings = {
        **_SETTINGS,
        "steps": steps,
        "vocab_size": vocabulary,
        "max_target_length": length,
        "per_device_batch_size": rows_per_device,
        "base_output_directory": metrics.parent,
        "metrics_file": metrics,
    }
    defaults = Path(load("maxtext").__path__[0], "configs/base.yml")
    trainer.main(
        [str(trainer.__file__), str(defaults), *(f"{key}={value}" for key, value in settings.items())]
    )
    rows = [json.loads(line) for line in metrics.read_text().splitlines()]
    return {
        **found,
        "losses": [row["learning/loss"] for row in rows],
        "tokens": [row["learning/total_weights"] for row in rows],
    }
