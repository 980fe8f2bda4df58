"""A Numba type for 64 floats, which LLVM maps onto whatever registers the CPU has, and raw pointers.

Arithmetic mixes vectors and scalars. A comparison gives an int64 with one bit per lane.
"""

import operator
from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature
from typing import Annotated, Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, models, register_model, type_callable

WIDTH = 64
"""Floats in a vector, and so columns in a tile of a matrix."""
BLOCK = 16
"""Floats in a cache line, and the side of the squares that are transposed in registers."""

FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
HAS_WIDE_REGISTERS = "+avx512f" in FEATURES
HAS_AVX2 = "+avx2" in FEATURES
_HAS_MASKED_MOVES = "+avx" in FEATURES
_IS_X86 = "+sse2" in FEATURES or HAS_AVX2
_NO_DENORMALS = 0x8040
"""The bits of MXCSR that flush results to zero, and take operands as zero."""

Vector = Any
Floats = Annotated[Any, types.CPointer(types.float32)]
Doubles = Annotated[Any, types.CPointer(types.float64)]
Ints = Annotated[Any, types.CPointer(types.int32)]
Longs = Annotated[Any, types.CPointer(types.int64)]

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
routine: Callable[[Callable[..., Any]], Any] = njit(**_OPTIONS)
"""Compile a function that only other compiled code calls."""
inlined: Callable[[Callable[..., Any]], Any] = njit(forceinline=True, **_OPTIONS)
"""The same, for a function whose vectors must stay in the caller's registers."""

F32, I1, I8, I32, I64 = ir.FloatType(), ir.IntType(1), ir.IntType(8), ir.IntType(32), ir.IntType(64)
FLOATS, INTS, _MASK = (ir.VectorType(element, WIDTH) for element in (F32, I32, I1))


class VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="dbn.Vector")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, FLOATS)


vector = VectorType()


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Emit a call of an LLVM intrinsic."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(lanes))(list(lanes)))


def splat(builder: Any, scalar: Any, lanes: int = WIDTH) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, I32(0))
    return shuffle(builder, single, single, [0] * lanes)


def bits_of(builder: Any, flags: Any) -> Any:
    """One bit for each lane of a comparison."""
    if HAS_WIDE_REGISTERS or not HAS_AVX2:
        return builder.bitcast(flags, I64)
    # Left to itself, LLVM often takes the lanes out one at a time.
    signs, bits = builder.bitcast(builder.sext(flags, INTS), FLOATS), I64(0)
    for start in range(0, WIDTH, 8):
        own = call(
            builder,
            "llvm.x86.avx.movmsk.ps.256",
            I32,
            shuffle(builder, signs, signs, range(start, start + 8)),
        )
        bits = builder.or_(bits, builder.shl(builder.zext(own, I64), I64(start)))
    return bits


def _convert(context: Any, builder: Any, value: Any, given: Any, wanted: Any) -> Any:
    if wanted is None or given == wanted:
        return value
    if wanted == vector:
        return splat(builder, context.cast(builder, value, given, types.float32))
    return context.cast(builder, value, given, wanted)


def instruction(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(builder, *values)` callable from compiled code, without the builder.

    Arguments are converted to the parameters' types. None takes any type.
    A result of None has the first argument's type.
    """

    def decorate(emit: Callable[..., Any]) -> Any:
        def stub(*arguments: Any) -> None:
            raise TypeError(f"{emit.__name__} can only be called from compiled code.")

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            arguments = zip(values, signature.args, parameters, strict=True)
            value = emit(builder, *(_convert(context, builder, *argument) for argument in arguments))
            return context.get_dummy_value() if result == types.void else value

        def infer(*given: Any) -> Any:
            return result or given[0]

        # Numba reads the number of arguments from this function's signature.
        names = [Parameter(f"argument{i}", Parameter.POSITIONAL_OR_KEYWORD) for i in range(len(parameters))]
        infer.__signature__ = Signature(names)  # type: ignore[attr-defined]
        type_callable(wraps(emit)(stub))(lambda context: infer)
        lower_builtin(stub, *[types.Any] * len(parameters))(generate)
        return stub

    return decorate


def _define_operator(symbol: Any, result: Any, emit: Callable[..., Any]) -> None:
    def infer(left: Any, right: Any) -> Any:
        return result if vector in (left, right) else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = zip(values, signature.args, strict=True)
        return emit(builder, *(_convert(context, builder, *argument, vector) for argument in arguments))

    type_callable(symbol)(lambda context: infer)
    for pair in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
        lower_builtin(symbol, *pair)(generate)


_define_operator(operator.add, vector, ir.IRBuilder.fadd)
_define_operator(operator.sub, vector, ir.IRBuilder.fsub)
_define_operator(operator.mul, vector, ir.IRBuilder.fmul)
_define_operator(operator.truediv, vector, ir.IRBuilder.fdiv)
_define_operator(operator.lt, types.int64, lambda b, x, y: bits_of(b, b.fcmp_ordered("<", x, y)))
_define_operator(operator.ne, types.int64, lambda b, x, y: bits_of(b, b.fcmp_unordered("!=", x, y)))


@instruction(vector, vector)
def full(builder: Any, value: Any) -> Any:
    return value


@instruction(vector, vector, vector, vector)
def fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """a · b + c."""
    return call(builder, "llvm.fmuladd.v64f32", FLOATS, a, b, c)


@instruction(vector, vector, None)
def polynomial(builder: Any, x: Any, coefficients: Any) -> Any:
    """Horner's rule on a tuple of floats, the constant term first."""
    *rest, value = (
        splat(builder, builder.fptrunc(c, F32)) for c in cgutils.unpack_tuple(builder, coefficients)
    )
    for coefficient in reversed(rest):
        value = call(builder, "llvm.fmuladd.v64f32", FLOATS, value, x, coefficient)
    return value


@instruction(vector, vector)
def sqrt(builder: Any, x: Any) -> Any:
    return call(builder, "llvm.sqrt.v64f32", FLOATS, x)


@instruction(vector, vector)
def magnitude(builder: Any, x: Any) -> Any:
    return call(builder, "llvm.fabs.v64f32", FLOATS, x)


@instruction(vector, vector, vector, vector)
def clip(builder: Any, x: Any, low: Any, high: Any) -> Any:
    """NaN stays NaN."""
    x = builder.select(builder.fcmp_ordered("<", x, low), low, x)
    return builder.select(builder.fcmp_ordered(">", x, high), high, x)


@instruction(vector, vector, vector)
def flush(builder: Any, x: Any, limit: Any) -> Any:
    """Zero where |x| is below the limit."""
    size = call(builder, "llvm.fabs.v64f32", FLOATS, x)
    return builder.select(builder.fcmp_ordered("<", size, limit), FLOATS(None), x)


def _control_word(builder: Any, name: str, slot: Any) -> None:
    if _IS_X86:
        call(builder, f"llvm.x86.sse.{name}", ir.VoidType(), slot)


@instruction(types.int32)
def forgo_denormals(builder: Any) -> Any:
    """Treat denormal numbers as zero in this thread, until `restore_mode` is given what this returns.

    Each of them costs Intel's cores over a hundred cycles, and the squares of dying gradients are such.
    """
    slot = cgutils.alloca_once_value(builder, I32(0))
    _control_word(builder, "stmxcsr", slot)
    former = builder.load(slot)
    builder.store(builder.or_(former, I32(_NO_DENORMALS)), slot)
    _control_word(builder, "ldmxcsr", slot)
    return former


@instruction(types.void, types.int32)
def restore_mode(builder: Any, former: Any) -> None:
    _control_word(builder, "ldmxcsr", cgutils.alloca_once_value(builder, former))


@instruction(vector, types.int64, vector, vector)
def where(builder: Any, bits: Any, chosen: Any, other: Any) -> Any:
    if HAS_WIDE_REGISTERS:
        return builder.select(builder.bitcast(bits, _MASK), chosen, other)
    # Without mask registers, LLVM would take the bits apart one at a time.
    halves = builder.bitcast(bits, ir.VectorType(I32, 2))
    spread, own = shuffle(builder, halves, halves, [0] * 32 + [1] * 32), INTS([1 << i for i in range(32)] * 2)
    return builder.select(builder.icmp_unsigned("==", builder.and_(spread, own), own), chosen, other)


@instruction(vector, vector)
def low_bits_as_exponent(builder: Any, x: Any) -> Any:
    return builder.bitcast(builder.shl(builder.bitcast(x, INTS), splat(builder, I32(23))), FLOATS)


@instruction(types.float32, vector)
def total(builder: Any, x: Any) -> Any:
    """The sum of the lanes, added in pairs."""
    half = x.type.count // 2
    while half > 0:
        x = builder.fadd(shuffle(builder, x, x, range(half)), shuffle(builder, x, x, range(half, 2 * half)))
        half = x.type.count // 2
    return builder.extract_element(x, I32(0))


@instruction(types.int64, types.int64)
def count_bits(builder: Any, bits: Any) -> Any:
    return builder.ctpop(bits)


@instruction(types.int64, types.int64)
def first_lanes(builder: Any, count: Any) -> Any:
    some = builder.sub(builder.shl(I64(1), count), I64(1))
    return builder.select(builder.icmp_signed("<", count, I64(WIDTH)), some, I64(-1))


@instruction(None, None, types.int64)
def at(builder: Any, pointer: Any, offset: Any) -> Any:
    """The pointer moved on by `offset` elements."""
    return builder.gep(pointer, [offset])


@instruction(types.boolean, None)
def is_given(builder: Any, pointer: Any) -> Any:
    return cgutils.is_not_null(builder, pointer)


def _pointer_to(element: Any, low_level: Any, cast: Any = ir.IRBuilder.bitcast) -> Any:
    return instruction(types.CPointer(element), None)(lambda b, x: cast(b, x, low_level.as_pointer()))


as_ints, as_longs = _pointer_to(types.int32, I32), _pointer_to(types.int64, I64)
floats_at = _pointer_to(types.float32, F32, ir.IRBuilder.inttoptr)


def address(builder: Any, pointer: Any, offset: Any, kind: Any = FLOATS) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), kind.as_pointer())


@instruction(types.void, None, types.int64)
def prefetch_line(builder: Any, pointer: Any, offset: Any) -> None:
    """Ask for a cache line, to arrive in the second-level cache. Any address is allowed."""
    line = address(builder, pointer, offset, I8)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), line, I32(0), I32(2), I32(1))


@inlined
def prefetch(pointer: Floats, offset: int) -> None:
    for line in range(0, WIDTH, BLOCK):
        prefetch_line(pointer, offset + line)


@instruction(vector, None, types.int64)
def load(builder: Any, pointer: Any, offset: Any) -> Any:
    return builder.load(address(builder, pointer, offset), align=4)


@instruction(types.void, None, types.int64, vector)
def store(builder: Any, pointer: Any, offset: Any, value: Any) -> None:
    builder.store(value, address(builder, pointer, offset), align=4)


def _mask_of(builder: Any, count: Any) -> Any:
    """The first lanes, for a count below WIDTH."""
    if HAS_WIDE_REGISTERS:
        return builder.bitcast(builder.sub(builder.shl(I64(1), count), I64(1)), _MASK)
    return builder.icmp_signed("<", INTS(list(range(WIDTH))), splat(builder, builder.trunc(count, I32)))


@instruction(vector, None, types.int64, types.int64)
def load_some(builder: Any, pointer: Any, offset: Any, count: Any) -> Any:
    """Read only the first `count` lanes, which may be more than there are. The others are zero."""
    source, result = address(builder, pointer, offset), cgutils.alloca_once(builder, FLOATS)
    with builder.if_else(builder.icmp_signed("<", count, I64(WIDTH))) as (short, whole):
        with short:
            if _HAS_MASKED_MOVES:
                operands = source, I32(4), _mask_of(builder, count), FLOATS(None)
                builder.store(call(builder, "llvm.masked.load.v64f32.p0", FLOATS, *operands), result)
            else:
                builder.store(FLOATS(None), result)
                cgutils.raw_memcpy(builder, result, source, count, 4)
        with whole:
            builder.store(builder.load(source, align=4), result)
    return builder.load(result)


@instruction(types.void, None, types.int64, types.int64, vector)
def store_some(builder: Any, pointer: Any, offset: Any, count: Any, value: Any) -> None:
    """Write only the first `count` lanes, which may be more than there are."""
    target = address(builder, pointer, offset)
    with builder.if_else(builder.icmp_signed("<", count, I64(WIDTH))) as (short, whole):
        with short:
            if HAS_WIDE_REGISTERS:
                operands = value, target, I32(4), _mask_of(builder, count)
                call(builder, "llvm.masked.store.v64f32.p0", ir.VoidType(), *operands)
            else:  # The masked stores of AVX are very slow on AMD's CPUs.
                cgutils.raw_memcpy(builder, target, cgutils.alloca_once_value(builder, value), count, 4)
        with whole:
            builder.store(value, target, align=4)
