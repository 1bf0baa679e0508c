"""A device that computes on the CPU, and refuses what CUDA or MPS would refuse or get wrong.

`install` changes torch for the rest of the process, so it is used in a process of its own.
"""

from dataclasses import dataclass, field

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "standin"
_TRANSFERS = ("copy_", "_to_copy")
# Their second argument, the indices, may stay on the CPU.
_INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")
# The host can't go on before the device has computed their results.
_WAITING = ("_local_scalar_dense", "equal", "nonzero", "masked_select")


@dataclass
class Device:
    """What a test sets, and what it reads afterwards."""

    largest_batch: float = float("inf")
    """A convolution of more images runs out of memory."""
    convolutions: int = 0
    refused_batches: int = 0
    batches: list = field(default_factory=list)
    """The number of images in each convolution of a photo's three channels."""
    waits: int = 0
    """How often a value was fetched from the device."""
    channels_last_backward: set = field(default_factory=set)
    """The steps that would be wrong on MPS, or abort the process."""
    kernels: object = None


DEVICE = Device()


class OnDevice(torch.Tensor):
    """Reports the stand-in as its device, and keeps its values in `host`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host):
        if host.dtype in (torch.float64, torch.complex128):
            raise TypeError("this device has no float64")
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset()}
        return cls._make_wrapper_subclass(
            cls, host.shape, **layout, dtype=host.dtype, device=f"{NAME}:0"
        )

    def __init__(self, host):
        self.host = host

    def __repr__(self):
        return f"{self.host} on {NAME}"

    def __deepcopy__(self, memo):
        twin = self.detach().clone()
        if isinstance(self, torch.nn.Parameter):
            twin = torch.nn.Parameter(twin, requires_grad=False)
        memo[id(self)] = twin.requires_grad_(self.requires_grad)
        return twin

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, operator, _, args=(), kwargs=None):
        kwargs, name = kwargs or {}, operator.overloadpacket.__name__
        _enforce_rules(name, args, kwargs)
        host_args, host_kwargs = pytree.tree_map_only(cls, lambda x: x.host, (args, kwargs))
        destination = args[0].device if name == "copy_" else kwargs.get("device")
        if "device" in host_kwargs:
            host_kwargs["device"] = "cpu"
        result = operator(*host_args, **host_kwargs)
        is_fetched = destination is not None and torch.device(destination).type == "cpu"
        DEVICE.waits += is_fetched or name in _WAITING
        if is_fetched:
            return result
        wrapped = pytree.tree_map_only(torch.Tensor, cls, result)
        return return_and_correct_aliasing(operator, args, kwargs, wrapped)


def _enforce_rules(name, args, kwargs):
    operands = [args[0], *args[2:]] if name in _INDEXING else args
    for given in pytree.tree_leaves([] if name in _TRANSFERS else [operands, kwargs]):
        if isinstance(given, torch.Generator):
            raise RuntimeError(f"{name} got a generator of the CPU")
        if torch.is_tensor(given) and given.device.type == "cpu" and given.ndim and given.numel():
            raise RuntimeError(f"{name} got tensors on two devices")
    if name == "convolution":
        DEVICE.convolutions += 1
        if args[0].shape[1] == 3:
            DEVICE.batches.append(len(args[0]))
        if len(args[0]) > DEVICE.largest_batch:
            DEVICE.refused_batches += 1
            raise RuntimeError("MPS backend out of memory")
    if name.endswith("_backward") and ("pool" in name or "batch_norm" in name):
        features = args[1]
        if features.ndim == 4 and not features.is_contiguous():
            DEVICE.channels_last_backward.add(name)


def _allocating(make):
    def kernel(*sizes, **options):
        kept = {key: options[key] for key in ("dtype", "memory_format") if options.get(key)}
        return OnDevice(make(*sizes, **kept))

    return kernel


def _copy(source, destination, non_blocking=False):
    destination.host.copy_(source.host if isinstance(source, OnDevice) else source)
    return destination


def install():
    _setup_privateuseone_for_python_backend(NAME)
    # A wrapper can't take the place of a parameter's data, and Python kernels need the main thread.
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    torch.autograd.set_multithreading_enabled(False)
    torch.accelerator.synchronize = lambda device=None: None
    DEVICE.kernels = torch.library.Library("aten", "IMPL")  # they last as long as this object
    DEVICE.kernels.impl("empty.memory_format", _allocating(torch.empty), "PrivateUse1")
    DEVICE.kernels.impl("empty_strided", _allocating(torch.empty_strided), "PrivateUse1")
    DEVICE.kernels.impl("_copy_from", _copy, "PrivateUse1")
