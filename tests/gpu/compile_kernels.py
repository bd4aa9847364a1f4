"""Compiles every Triton kernel that a training step launches, for the compute capabilities given. Needs no GPU."""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime import JITFunction

from graphter.ops.cuda import triton_backend, triton_edges, triton_knn, triton_norm

TYPES = {"float64": "fp64", "float32": "fp32", "float16": "fp16", "bfloat16": "bf16", "int64": "i64", "int32": "i32"}


def launches(dtype):
    """What the back end launches for one layer, forward and backward. Nothing is run."""
    calls, backend = [], triton_backend
    backend._launch = lambda kernel, grid, *arguments, **options: calls.append((kernel, arguments, options))
    projected, norm = torch.zeros(2, 128, 128, dtype=dtype), torch.nn.BatchNorm1d(64)
    neighbours = backend.nearest(projected, 20)
    backend.gather_max(projected, neighbours)
    top, argmax, kept, sums = backend.gather_reduce(projected, neighbours, 1)
    backend.gather_reduce_backward(projected, neighbours, argmax, kept, sums, top, sums)
    values = top.flatten(0, 1)[None]
    backend.moments_backward(values, backend.moments(values), sums)
    scale, shift = backend.batch_affine(norm, torch.ones(1, 3, 64, dtype=torch.float64), torch.ones(64))
    (scale + shift).sum().backward()
    backend.activate_backward(backend.activate(values, scale, shift, 0.2), values, scale, shift, 0.2)
    return calls


def compiled(kernel, arguments, options, capability):
    given = dict(zip(kernel.arg_names, arguments, strict=False)) | options
    signature, constants, aligned = {}, {}, {}
    for position, parameter in enumerate(kernel.params):
        value = given.pop(parameter.name)
        if parameter.is_constexpr:
            signature[parameter.name], constants[parameter.name] = "constexpr", value
            continue
        is_tensor = isinstance(value, torch.Tensor)
        signature[parameter.name] = f"*{TYPES.get(str(value.dtype)[6:], 'u8')}" if is_tensor else "i32"
        if is_tensor or (value % 16 == 0 and not parameter.do_not_specialize):
            aligned[(position,)] = [["tt.divisibility", 16]]
    return triton.compile(ASTSource(kernel, signature, constants, aligned), GPUTarget("cuda", capability, 32), given)


if __name__ == "__main__":
    calls = launches(torch.float32) + launches(torch.bfloat16)
    for call in calls:
        for capability in sys.argv[1:]:
            assert compiled(*call, int(capability)).asm["cubin"]
    members = {
        name: value for module in (triton_edges, triton_knn, triton_norm) for name, value in vars(module).items()
    }
    kernels = {name for name, value in members.items() if isinstance(value, JITFunction) and name[0] != "_"}
    assert kernels - {kernel.__name__ for kernel, *_ in calls} == {"wide", "store_sums", "gradient_line"}
