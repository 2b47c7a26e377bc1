"""What NVVM and ptxas make of the kernels."""

import importlib
import pkgutil
import re

import numba
import numpy as np
import pytest
from cuda.core import Linker, LinkerOptions, ObjectCode
from numba import cuda

import gpuload.kernels
from gpuload.kernels.addresses import load, store
from gpuload.kernels.kernel import Kernel

CPU_ONLY = {"copy_by_row", "split_rows"}
KERNELS = {
    kernel.name: kernel
    for module in pkgutil.iter_modules(gpuload.kernels.__path__, "gpuload.kernels.")
    for kernel in vars(importlib.import_module(module.name)).values()
    if isinstance(kernel, Kernel) and kernel.name not in CPU_ONLY
}
ARCHITECTURES = {"sm_80": (8, 0), "sm_90": (9, 0)}


def _compiled(name):
    (overload,) = KERNELS[name].cuda.overloads.values()
    return overload.library


def _ptx(name):
    return _compiled(name).get_asm_str((8, 0))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_compiles_without_spills(name, architecture):
    code, capability = _compiled(name), ARCHITECTURES[architecture]
    assert code.get_cubin(capability).code.startswith(b"\x7fELF")

    # Numba's own link keeps no report, so repeat it.
    options = LinkerOptions(arch=architecture, link_time_optimization=True, verbose=True)
    linker = Linker(ObjectCode.from_ltoir(code.get_ltoir(capability)), options=options)
    linker.link("cubin")
    report = linker.get_info_log()
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", report)) == {"0"}, report
    assert max(map(int, re.findall(r"Used (\d+) registers", report))) <= 80, report


@pytest.mark.parametrize("name", KERNELS)
def test_no_loop_holds_a_64_bit_division(name):
    ptx = _ptx(name)
    labels = {label[1]: label.start() for label in re.finditer(r"^(\$\w+):", ptx, re.MULTILINE)}
    branches = re.finditer(r"\bbra(?:\.uni)?\s+(\$\w+)", ptx)
    loops = [ptx[labels[branch[1]] : branch.start()] for branch in branches]
    assert not re.findall(r"\b(?:div|rem)\.[su]64|\bcall\b", "".join(loops))


def test_collation_moves_sixteen_bytes_at_a_time():
    ptx, wide = _ptx("copy_by_vector"), r"global\.(?:v2\.[bu]64|v4\.[bu]32)"
    stores = re.findall(r"\bst\.(\S+)", ptx)
    assert stores and all(re.fullmatch(wide, store) for store in stores)
    assert re.search(rf"\bld\.{wide}", ptx)


def test_float_conversions_keep_subnormals():
    assert all("cvt" in _ptx(name) and ".ftz" not in _ptx(name) for name in ("widen", "narrow"))


def test_a_second_process_loads_a_kernel_from_the_disk():
    first = KERNELS["permute"]
    assert first.cuda.signatures
    assert Kernel(first.body).cuda.stats.cache_hits.total() == 1


def test_the_cpu_and_cuda_may_compile_one_intrinsic_in_turn():
    def double(address):
        store(address, np.uint16, 2 * load(address, np.uint16))

    number = np.ones(1, np.uint16)
    for _ in range(2):
        numba.njit(double)(number.ctypes.data)
        assert cuda.jit("void(int64)")(double).signatures
    assert number == 4
