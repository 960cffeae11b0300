"""MaxText's trainer, as far as its metrics go. A test appends lines that spoil it."""

import json

import jax

LOSSES, COUNTED_DEVICES = [5.3, 5.1, 5.0, 4.9, 4.8], jax.COUNT


def main(argv):
    settings = dict(argument.split("=") for argument in argv[2:])
    tokens = COUNTED_DEVICES * int(settings["per_device_batch_size"]) * int(settings["max_target_length"])
    with open(settings["metrics_file"], "w") as metrics:
        for loss in LOSSES:
            print(json.dumps({"learning/loss": loss, "learning/total_weights": tokens}), file=metrics)
