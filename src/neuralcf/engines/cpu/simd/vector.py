"""A SIMD vector of floats for Numba, with the arithmetic operators of a float.

Numba's own loops vectorise badly at the widths of these networks. LLVM lowers this type to AVX-512,
AVX2, SSE or NEON, whichever the processor has.
"""

import math
import operator
from typing import Any, TypeAlias

from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import lower_builtin, models, register_model, type_callable

from neuralcf.engines.cpu.compiling import inlined
from neuralcf.engines.cpu.simd.memory import PointerType, call_llvm, instruction

Vector: TypeAlias = Any

_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
WIDTH: int = 16 if "+avx512f" in _FEATURES else 8
"""The floats in a vector."""

_INT32 = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INTEGERS = ir.VectorType(_INT32, WIDTH)


class _VectorType(types.Type):  # type: ignore[misc]
    pass


_VECTOR = _VectorType(f"Vector{WIDTH}")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _vectors(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Return the arguments as vectors, broadcasting any scalar."""

    def widen(value: Any, kind: Any) -> Any:
        if kind == _VECTOR:
            return value
        number = context.cast(builder, value, kind, types.float32)
        first = builder.insert_element(_FLOATS(ir.Undefined), number, _INT32(0))
        return builder.shuffle_vector(first, first, _INTEGERS(None))

    return [widen(value, kind) for value, kind in zip(arguments, signature.args, strict=True)]


def _define_operator(operation: Any, name: str) -> None:
    def typer(left: Any, right: Any) -> Any:
        return _VECTOR if _VECTOR in (left, right) else None

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        # "contract" lets a product and a sum fuse into one instruction.
        operands = _vectors(context, builder, signature, arguments)
        return getattr(builder, name)(*operands, flags=["contract"])

    type_callable(operation)(lambda _: typer)
    for kinds in (_VECTOR, _VECTOR), (_VECTOR, types.Number), (types.Number, _VECTOR):
        lower_builtin(operation, *kinds)(emit)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _elementwise(rule: Any, *kinds: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return rule(builder, *_vectors(context, builder, signature, arguments))

    return _VECTOR(*kinds), emit


@instruction
def splat(_: Any, number: Any) -> Any:
    """Return a vector with `number` in every element."""
    return _elementwise(lambda __, vector: vector, number)


@instruction
def sqrt(_: Any, vector: Any) -> Any:
    """Return the square root of each element."""
    return _elementwise(lambda b, x: call_llvm(b, f"llvm.sqrt.v{WIDTH}f32", _FLOATS, x), vector)


@instruction
def if_below(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Return `then` where `left < right`, and `otherwise` elsewhere."""

    def rule(builder: Any, *values: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *values[:2]), *values[2:])

    return _elementwise(rule, left, right, then, otherwise)


@instruction
def _power_of_two(_: Any, whole: Any) -> Any:
    def rule(builder: Any, exponent: Any) -> Any:
        biased = builder.add(builder.fptosi(exponent, _INTEGERS), _INTEGERS([127] * WIDTH))
        return builder.bitcast(builder.shl(biased, _INTEGERS([23] * WIDTH)), _FLOATS)

    return _elementwise(rule, whole)


@instruction
def _exponent(_: Any, vector: Any) -> Any:
    def rule(builder: Any, positive: Any) -> Any:
        biased = builder.lshr(builder.bitcast(positive, _INTEGERS), _INTEGERS([23] * WIDTH))
        return builder.sitofp(builder.sub(biased, _INTEGERS([127] * WIDTH)), _FLOATS)

    return _elementwise(rule, vector)


def _reduction(combine: Any) -> Any:
    def typer(_: Any, vector: Any) -> Any:
        def emit(__: Any, builder: Any, ___: Any, arguments: Any) -> Any:
            values = arguments[0]
            for distance in (8, 4, 2, 1) if WIDTH == 16 else (4, 2, 1):
                partners = _INTEGERS([place ^ distance for place in range(WIDTH)])
                values = combine(builder, values, builder.shuffle_vector(values, values, partners))
            return builder.extract_element(values, _INT32(0))

        return types.float32(vector), emit

    return instruction(typer)


# The sum of a vector's floats, and the greatest of them.
total = _reduction(lambda b, x, y: b.fadd(x, y))
greatest = _reduction(lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), y, x))


@instruction
def any_reaches(_: Any, vector: Any, threshold: Any) -> Any:
    """Return whether any element is at least `threshold`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        reached = builder.fcmp_ordered(">=", *_vectors(context, builder, signature, arguments))
        bits = ir.IntType(WIDTH)
        return builder.icmp_unsigned("!=", builder.bitcast(reached, bits), bits(0))

    return types.boolean(vector, threshold), emit


@instruction
def interleave(_: Any, left: Any, right: Any, half: Any) -> Any:
    """Alternate the floats of the lower (0) or upper (1) halves of two vectors."""
    start = half.literal_value * WIDTH // 2
    order = _INTEGERS([start + place // 2 + place % 2 * WIDTH for place in range(WIDTH)])
    return _elementwise(lambda b, x, y, __: b.shuffle_vector(x, y, order), left, right, half)


@instruction
def load(_: Any, pointer: Any) -> Any:
    """Load a vector from an address, which need not be aligned."""

    def emit(__: Any, builder: Any, ___: Any, arguments: Any) -> Any:
        return builder.load(builder.bitcast(arguments[0], _FLOATS.as_pointer()), align=4)

    return _VECTOR(pointer), emit


@instruction
def load_bytes(_: Any, pointer: Any) -> Any:
    """Load `WIDTH` signed bytes as a vector of floats."""

    def emit(__: Any, builder: Any, ___: Any, arguments: Any) -> Any:
        place = builder.bitcast(arguments[0], ir.VectorType(ir.IntType(8), WIDTH).as_pointer())
        return builder.sitofp(builder.load(place, align=1), _FLOATS)

    return _VECTOR(pointer), emit


@instruction
def store(_: Any, pointer: Any, vector: Any) -> Any:
    """Store a vector at an address, which need not be aligned."""

    def emit(__: Any, builder: Any, ___: Any, arguments: Any) -> None:
        builder.store(arguments[1], builder.bitcast(arguments[0], _FLOATS.as_pointer()), align=4)

    return types.void(pointer, _VECTOR), emit


@instruction
def stream(_: Any, pointer: Any, vector: Any) -> Any:
    """Store an aligned vector past the caches. `finish_streams` must follow."""

    def emit(__: Any, builder: Any, ___: Any, arguments: Any) -> None:
        place = builder.bitcast(arguments[0], _FLOATS.as_pointer())
        written = builder.store(arguments[1], place, align=4 * WIDTH)
        written.set_metadata("nontemporal", builder.module.add_metadata([_INT32(1)]))

    return types.void(pointer, _VECTOR), emit


@instruction
def registers(_: Any, count: Any) -> Any:
    """Allocate `count` vectors, which LLVM keeps in registers once it unrolls the loops on them."""

    def emit(__: Any, builder: Any, ___: Any, ____: Any) -> Any:
        storage = cgutils.alloca_once(builder, ir.ArrayType(_FLOATS, count.literal_value))
        return builder.bitcast(storage, _FLOATS.as_pointer())

    return PointerType(_VECTOR)(count), emit


@inlined
def at_least(vector: Vector, floor: Any) -> Vector:
    """Return the elementwise maximum. A NaN in `vector` stays, so that divergence is noticed."""
    return if_below(vector, floor, floor, vector)


@inlined
def exp(x: Vector) -> Vector:
    """Return e to the power of each element, clamped to the range of float32."""
    x = at_least(if_below(87.0, x, 87.0, x), -87.0)  # The range of a 32-bit float.
    rounder = 1.5 * 2.0**23  # A float this large has no bits left for a fraction.
    whole = (x * (1 / math.log(2)) + rounder) - rounder
    rest = x - whole * 0.693359375 + whole * 2.12194440e-4  # log(2), in two parts for precision.
    series = 1 / 24 + rest * (1 / 120 + rest * (1 / 720))
    series = 1.0 + rest * (1.0 + rest * (1 / 2 + rest * (1 / 6 + rest * series)))
    return series * _power_of_two(whole)


@inlined
def log1p(x: Vector) -> Vector:
    """Return log(1 + x) for x from 0 to 1, by the series of 2 atanh(x / (2 + x))."""
    z = x / (2.0 + x)
    zz = z * z
    return z * (2.0 + zz * (2 / 3 + zz * (2 / 5 + zz * (2 / 7 + zz * (2 / 9 + zz * (2 / 11))))))


@inlined
def asinh(x: Vector) -> Vector:
    """Return the inverse hyperbolic sine of each element."""
    grown = at_least(x, 0.0 - x) + sqrt(x * x + 1.0)
    whole = _exponent(grown)
    size = whole * math.log(2) + log1p(grown * _power_of_two(0.0 - whole) - 1.0)
    return if_below(x, 0.0, 0.0 - size, size)
