"""Each function uses one feature of torch_xla and checks its values. The argument names the one to run."""

import sys

import numpy as np
import torch
import torch.distributed as dist
import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.distributed.spmd as xs
import torch_xla.distributed.xla_backend
import torch_xla.runtime as xr


def train(model, batch, steps=3):
    optimiser = torch.optim.AdamW(model.parameters())
    for _ in range(steps):
        optimiser.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        xm.optimizer_step(optimiser)
        torch_xla.sync()
        assert loss.item() > 0
    return loss.item()


def one_device():
    assert xr.device_type() == "TPU"
    device = torch_xla.device()
    assert (torch.arange(4, device=device) * 2).tolist() == [0, 2, 4, 6]
    matrix = torch.arange(6.0).reshape(2, 3)
    assert torch.equal((matrix.to(device).T + 1).cpu(), matrix.T + 1)
    train(torch.nn.Linear(4096, 4096).to(device), torch.ones(8, 4096, device=device))
    assert xm.get_memory_info(device)["peak_bytes_used"] >= 3 * 4096 * 4096 * 4


def spmd():
    xr.use_spmd()
    count, device = xr.global_runtime_device_count(), torch_xla.device()
    mesh = xs.Mesh(np.arange(count), (count,), ("data",))
    rows = torch.arange(2.0 * count).to(device)
    xs.mark_sharding(rows, mesh, ("data",))
    assert (rows * rows.sum())[1].item() == count * (2 * count - 1)
    model = torch.nn.Linear(8192, 8192).to(device)
    xs.mark_sharding(model.weight, mesh, ("data", None))
    batch = torch.ones(8 * count, 8192, device=device)
    xs.mark_sharding(batch, mesh, ("data", None))
    train(model, batch)


def worker(index):
    dist.init_process_group("xla", init_method="xla://")
    device, count = torch_xla.device(), xr.world_size()
    total = xm.all_reduce(xm.REDUCE_SUM, torch.ones(1, device=device))
    assert count > 1 and total.item() == count
    gathered = xm.all_gather(torch.tensor([xr.global_ordinal()], device=device))
    assert gathered.tolist()[:2] == [0, 1]
    xm.rendezvous("start")
    model = torch.nn.Linear(4096, 4096).to(device)
    xm.broadcast_master_param(model)
    train(model, torch.ones(8, 4096, device=device))


def spawn():
    torch_xla.launch(worker)


def many_arguments():
    # Above 3200, torch_xla passes them as one tuple.
    device = torch_xla.device()
    tensors = [torch.full((2,), float(number)).to(device) for number in range(3201)]
    assert torch.stack(tensors).sum(0).tolist() == [3200 * 3201 / 2] * 2


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    print("passed", sys.argv[1])
