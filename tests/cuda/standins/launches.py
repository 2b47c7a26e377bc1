"""Numba's own CUDA compiler and dispatcher, with the launch itself done on the host.

The IR that Numba gives to NVVM is compiled for this processor, and called once for each thread.
That checks CUDA's typing and lowering and the packing of arguments, but not NVVM or races.
"""

import ctypes
import re
from functools import cache
from types import SimpleNamespace

import llvmlite.binding as llvm
from llvmlite import ir

from . import runtime

_REGISTERS = "tid.x", "ntid.x", "ctaid.x"
_WORD, _LONG = ir.IntType(32), ir.IntType(64)


def install(patch):
    from numba import cuda
    from numba.cuda import codegen, dispatcher

    gpu = SimpleNamespace(compute_capability=(9, 0))
    context = SimpleNamespace(device=gpu)
    patch.setattr(dispatcher, "get_current_device", lambda: gpu)
    patch.setattr(codegen, "devices", SimpleNamespace(get_context=lambda: context))
    patch.setattr(dispatcher._Kernel, "bind", lambda kernel: kernel._codelibrary.get_cubin())
    patch.setattr(codegen.CUDACodeLibrary, "get_cufunc", lambda code: SimpleNamespace(kernel=code))
    patch.setattr(cuda, "external_stream", runtime.Stream.by_address.__getitem__)
    patch.setattr(dispatcher.driver, "_to_core_stream", lambda stream: stream)
    patch.setattr(dispatcher, "launch", _launch)


def _launch(stream, config, code, *arguments):
    assert stream.device_id in (-1, runtime.thread.device), "Numba would launch in another context"
    (blocks, *flat), (threads, *thin) = config.grid, config.block
    assert flat == thin == [1, 1] and 0 < blocks < 2**31 and 0 < threads <= 1024
    assert all(type(value) in (int, ctypes.c_int64) for value in arguments)
    with runtime.lock:
        grid = _on_host(code, len(arguments))
        runtime.counts["launch"] += 1
        stream.enqueue(lambda: grid(blocks, threads, *arguments))


@cache
def _on_host(code, arguments):
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    module = llvm.parse_assembly(str(_grid(code._entry_name, arguments)))
    for text in code.llvm_strs:
        text = re.sub(r'^(target |@"llvm.used"|!nvvm).*', "", text, flags=re.MULTILINE)
        module.link_in(llvm.parse_assembly(text.replace("llvm.nvvm.read.ptx.sreg.", "")))
    machine = llvm.Target.from_default_triple().create_target_machine(opt=1, jit=True)
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    prototype = ctypes.CFUNCTYPE(
        None, ctypes.c_int32, ctypes.c_int32, *[ctypes.c_int64] * arguments
    )
    grid = prototype(engine.get_function_address("grid"))
    grid.engine = engine
    return grid


def _grid(entry, arguments):
    """``grid(blocks, threads, *arguments)`` calls the kernel for each thread, the last first."""
    module, registers = ir.Module(), {}
    for name in _REGISTERS:
        registers[name] = ir.GlobalVariable(module, _WORD, f"{name}.value")
        registers[name].initializer = _WORD(0)
        reader = ir.Function(module, ir.FunctionType(_WORD, []), name)
        code = ir.IRBuilder(reader.append_basic_block())
        code.ret(code.load(registers[name]))

    longs = [_LONG] * arguments  # Addresses travel as integers do.
    kernel = ir.Function(module, ir.FunctionType(ir.VoidType(), longs), entry)
    grid = ir.Function(module, ir.FunctionType(ir.VoidType(), [_WORD, _WORD, *longs]), "grid")
    blocks, threads, *values = grid.args
    start, loop, done = (grid.append_basic_block() for _ in range(3))
    code = ir.IRBuilder(start)
    total = code.mul(blocks, threads)
    code.store(threads, registers["ntid.x"])
    code.branch(loop)
    code.position_at_end(loop)
    left = code.phi(_WORD)
    index = code.sub(left, _WORD(1))
    left.add_incoming(total, start)
    left.add_incoming(index, loop)
    code.store(code.udiv(index, threads), registers["ctaid.x"])
    code.store(code.urem(index, threads), registers["tid.x"])
    code.call(kernel, values)
    code.cbranch(code.icmp_unsigned("==", index, _WORD(0)), done, loop)
    ir.IRBuilder(done).ret_void()
    return module
