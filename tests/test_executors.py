import errno
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import protectkit
from protectkit import InputError
from protectkit.experiments.store import Content, Store
from protectkit_backdoorbox.patches import BadNets

TIMES = {"rows": {"__all__": {"crafting_seconds": True, "spread": True, "runs": {"__all__": {"crafting_seconds"}}}}}


def figures(result):
    return result.model_dump(include={"rows", "unmarked", "studies"}, exclude=TIMES)


@pytest.fixture
def bench(small_npz):
    arguments = {
        "data": small_npz,
        "preset": "smoke",
        "device": "cpu",
        "study": "jpeg",
        "options": {"jpeg.quality": 50},
    }
    return lambda *names, **more: protectkit.bench(*names, **arguments | more)


def test_runs_that_share_a_cache_compute_a_cell_once(tmp_path):
    computed = []

    def compute():
        computed.append(time.sleep(0.2))
        return Content({"count": len(computed)})

    with ThreadPoolExecutor(3) as pool:
        cells = list(pool.map(lambda _: Store(tmp_path, torch.device("cpu")).cell("slow", {}, compute), range(3)))
    assert [cell.values for cell in cells] == [{"count": 1}] * 3


def test_a_full_disk_is_one_message_and_leaves_no_part(bench, monkeypatch, tmp_path):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match=r"Cannot write to .*No space left on device"):
        bench("badnets")
    assert not [path for path in (tmp_path / "cache" / "cells").iterdir() if path.is_file()]


def test_workers_give_the_local_result_for_a_scripts_class(bench, tmp_path):
    protectkit.register(type("Mine", (BadNets,), {"name": "mine", "__module__": "__main__"}))
    shared, alone = bench("mine", "ubw", workers=2), bench("mine", "ubw", cache=tmp_path / "alone")
    assert figures(shared) == figures(alone) and shared.cells_computed == alone.cells_computed
    assert bench("mine", "ubw").cells_computed == 0


@pytest.fixture(scope="module")
def cluster():
    """Two nodes on loopback, with one core each."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Makes Ray use 127.0.0.1.
        pytest.importorskip("ray")
        from ray.cluster_utils import Cluster

        node = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 2**27, "node_ip_address": "127.0.0.1"}
        nodes = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
        nodes.add_node(**node)
        patch.setenv("RAY_ADDRESS", nodes.address)
        yield nodes
        nodes.shutdown()


def test_a_cluster_gives_the_local_result_though_a_worker_is_killed(bench, cluster, tmp_path):
    log, parent = tmp_path / "log", os.getpid()

    def note(step):
        import ray

        if os.getpid() != parent:
            with log.open("a") as file:
                file.write(f"{step} {ray.get_runtime_context().get_node_id()}\n")

    class Fragile(BadNets):
        name = "fragile"

        def draw_secret(self, workshop, coins):
            note("secret")
            return super().draw_secret(workshop, coins)

        def mark(self, secret, workshop):
            note("marks")
            if os.getpid() != parent and log.read_text().count("marks") == 2:
                os.kill(os.getpid(), signal.SIGKILL)
            return super().mark(secret, workshop)

    protectkit.register(Fragile)
    remote = bench("fragile", seeds=2, executor="ray")
    steps, nodes = zip(*map(str.split, log.read_text().splitlines()), strict=True)
    assert (steps.count("secret"), steps.count("marks")) == (2, 3), "only the cell that it died in was repeated"
    assert len(set(nodes)) == 2
    assert figures(remote) == figures(bench("fragile", seeds=2, cache=tmp_path / "local"))
    assert bench("fragile", seeds=2).cells_computed == 0, "every cell came home"

    with pytest.raises(InputError, match="diverged"):
        bench("badnets", executor="ray", options={"victim.learning_rate": 1e30})
    arguments = {
        "obstructor": "lto",
        "learners": "protonet",
        "restrict": "0",
        "preset": "smoke",
        "device": "cpu",
        "study": "none",
    }
    far, near = (protectkit.bench(**arguments, executor=one, cache=tmp_path / one) for one in ("ray", "local"))
    assert far.rows == near.rows
