"""A stand-in for a GPU: tensors that hold real values but claim another device, under CUDA's rules.

It refuses what CUDA refuses: mixed devices, a generator of the other device, and NumPy views. It also notes
each operation at which the host would wait for the device. It says nothing of speed or of CUDA's own kernels.
"""

import traceback
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_map_only

from dbn import randomness
from dbn.estimators import base
from dbn.inference.density import scores
from dbn.pipeline import run

DEVICE = torch.device("meta")
aten = torch.ops.aten
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_COPIES = {aten._to_copy, aten.copy_}
_SIZED_BY_VALUES = {aten.nonzero, aten.masked_select, aten._unique2, aten.unique_dim, aten.bincount}


class OnDevice(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        tensor = Tensor._make_wrapper_subclass(cls, values.shape, dtype=values.dtype, device=DEVICE, **layout)
        tensor.held = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        raise RuntimeError("The simulated GPU is switched off.")

    is_meta = False

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, other):
        Tensor.data.__set__(self, other)
        self.held = other.held

    def tolist(self):
        return self.detach().cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("Use Tensor.cpu() to copy the tensor to host memory first.")
        return self.detach().cpu().numpy()

    def __deepcopy__(self, memo):
        copy = self.detach().clone()
        return torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy

    def __format__(self, spec):
        return format(self.detach().cpu(), spec)

    def __repr__(self):
        return f"OnDevice({tuple(self.shape)})"


class DeviceGenerator(torch.Generator):
    device = DEVICE


class _FromPython(TorchFunctionMode):
    """Torch builds tensors from lists and arrays where no dispatch mode sees it."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        is_ours = torch.device(kwargs.get("device") or "cpu") == DEVICE
        if function in (torch.tensor, torch.as_tensor) and is_ours and not isinstance(args[0], Tensor):
            return function(*args, **kwargs | {"device": "cpu"}).to(DEVICE)
        if function is Tensor.new_tensor and isinstance(args[0], OnDevice):
            return args[0].held.new_tensor(*args[1:], **kwargs).to(DEVICE)
        if function in (Tensor.__getitem__, Tensor.__setitem__) and isinstance(args[0], OnDevice):
            indices = args[1] if isinstance(args[1], tuple) else (args[1],)
            is_array = [isinstance(index, list) or hasattr(index, "flags") for index in indices]
            indices = tuple(
                torch.as_tensor(i) if wanted else i for i, wanted in zip(indices, is_array, strict=True)
            )
            values = [v if isinstance(v, Tensor) else torch.tensor(v, dtype=args[0].dtype) for v in args[2:]]
            args = args[0], indices, *values
        return function(*args, **kwargs)


def _leaves(values):
    return [leaf for value in values for leaf in (value if type(value) in (list, tuple) else [value])]


def _held(value):
    if type(value) in (list, tuple):
        return [_held(part) for part in value]
    return value.held if isinstance(value, OnDevice) else value


class SimulatedGPU(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.waits, self._generators = [], {}

    def generator(self, device="cpu"):
        """Stands in for torch.Generator."""
        if torch.device(device) != DEVICE:
            return torch.Generator(device)
        generator = DeviceGenerator()
        self._generators[generator._cdata] = generator
        return generator

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs, family = kwargs or {}, operation.overloadpacket
        tensors = [leaf for leaf in _leaves([*args, *kwargs.values()]) if isinstance(leaf, Tensor)]
        reads_device = any(isinstance(tensor, OnDevice) for tensor in tensors)
        on_device = kwargs["device"] == DEVICE if kwargs.get("device") else reads_device
        if family is aten.copy_:
            on_device = isinstance(args[0], OnDevice)
        if kwargs.get("generator") and (kwargs["generator"]._cdata in self._generators) != on_device:
            raise RuntimeError(f"{operation} was given a generator of the other device.")
        if not (on_device or reads_device):
            return operation(*args, **kwargs)
        if self._check(operation, tensors, args, kwargs, on_device):
            frames = (frame for frame, _ in traceback.walk_stack(None))
            places = (
                frame.f_code.co_qualname for frame in frames if "dbn." in frame.f_globals.get("__name__", "")
            )
            self.waits.append(f"{operation} in {next(places, 'a test')}")
        plain_args, plain_kwargs = _held(args), {name: _held(value) for name, value in kwargs.items()}
        result = operation(*plain_args, **plain_kwargs | ({"device": "cpu"} if kwargs.get("device") else {}))
        if not on_device:
            return result
        result = OnDevice(result) if isinstance(result, Tensor) else tree_map_only(Tensor, OnDevice, result)
        return return_and_correct_aliasing(operation, args, kwargs, result)

    def _check(self, operation, tensors, args, kwargs, on_device):
        """Refuse mixed devices, and say whether the host waits."""
        family = operation.overloadpacket
        strangers = [tensor for tensor in tensors if not isinstance(tensor, OnDevice) and tensor.ndim]
        if family in _COPIES:
            source = args[family is aten.copy_]
            is_queued = kwargs.get("non_blocking") or args[2:] == (True,)
            return isinstance(source, OnDevice) != on_device and not (
                on_device and (is_queued or not source.ndim)
            )
        if family in _INDEXING and isinstance(args[0], OnDevice):
            indices = [index for index in args[1] if index is not None]
            if all(any(stranger is index for index in indices) for stranger in strangers):
                return bool(strangers) or any(index.dtype == torch.bool for index in indices)
        writes_host = operation._schema.is_mutable and not isinstance(
            kwargs.get("out", args[0]), OnDevice | list
        )
        if (strangers or writes_host) and not kwargs.get("device"):
            raise RuntimeError(f"{operation} expected all tensors to be on the same device.")
        return family in {aten._local_scalar_dense, aten.equal, *_SIZED_BY_VALUES}


@contextmanager
def simulated_gpu(monkeypatch):
    """Inside this, `device: auto` means the simulated GPU."""
    gpu = SimulatedGPU()
    # All are imported before any is patched, or one would keep another's stand-in.
    for module in (randomness, scores):
        monkeypatch.setattr(module, "Generator", gpu.generator)
    for module in (run, base):
        monkeypatch.setattr(module, "choose_device", lambda name: DEVICE)
    with _FromPython(), gpu:
        yield gpu
