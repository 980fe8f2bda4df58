"""Other CPUs, and cores that other programs want too."""

import os
import platform
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch

from dbn import kernels
from dbn.kernels import threads

needs_openmp = pytest.mark.skipif(not threads.team_address(), reason="torch has no GNU OpenMP entry")

FOR_ARM = """
import gc, llvmlite.binding as llvm
from dbn.kernels.compiled.primitives.launch import Kernel
import dbn.kernels.compiled
llvm.initialize_all_targets(), llvm.initialize_all_asmprinters()
target = llvm.Target.from_triple("aarch64-unknown-linux-gnu")
machine = target.create_target_machine("generic", "+neon", opt=0)
for kernel in [found for found in gc.get_objects() if type(found) is Kernel]:
    kernel._compile()
    code = kernel._compiled.inspect_llvm()
    assert "define" in code and "llvm.x86" not in code
    module = llvm.parse_assembly(code)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    assert machine.emit_object(module)[18] == 183  # ELF's number for AArch64
    print(kernel._function.__name__)
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the other tests compile for this CPU")
def test_every_kernel_compiles_for_arm(tmp_path):
    plain = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_OPT": "0"}
    variables = os.environ | plain | {"NUMBA_CACHE_DIR": str(tmp_path)}
    names = subprocess.check_output([sys.executable, "-c", FOR_ARM], env=variables, text=True).split()
    assert {"_run_chains", "_sweep", "_update", "_fill", "_find_errors"} <= set(names)


@needs_openmp
@pytest.mark.skipif(not Path("/proc/self/task").is_dir(), reason="needs Linux")
def test_kernels_take_fewer_threads_while_threads_wait_for_cores(monkeypatch, set_threads):
    set_threads(4)
    seen, done = [], threading.Event()
    waits = iter([0.0, 0.0, 1e6, 1e6, 1e6])

    def seconds_waited():
        seen.append((threading.current_thread(), getattr(threading.current_thread(), "useful", None)))
        if len(seen) == 5:
            done.set()
        return next(waits, 1e6)

    monkeypatch.setattr(threads, "_seconds_waited", seconds_waited)
    with kernels.sharing_cores(), kernels.sharing_cores():
        assert done.wait(60)
        assert torch.get_num_threads() == 4
    assert [useful for _, useful in seen[:5]] == [4, 4, 4, 1, 4]
    assert len({watcher for watcher, _ in seen}) == 1
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("dbn-")]
    assert threads.useful(4) == 4


@needs_openmp
def test_one_thread_holds_only_meanwhile_and_only_in_this_thread(set_threads):
    set_threads(3)
    counts = []
    with pytest.raises(KeyboardInterrupt), kernels.one_thread():
        other = threading.Thread(target=lambda: counts.append(torch.get_num_threads()))
        other.start()
        other.join()
        counts.append(torch.get_num_threads())
        raise KeyboardInterrupt
    assert [*counts, torch.get_num_threads()] == [3, 1, 3]
