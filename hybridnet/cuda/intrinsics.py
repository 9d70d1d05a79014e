"""The PTX of each primitive in ``language``."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.cuda import cgutils, cudadecl, cudaimpl
from numba.cuda.extending import overload
from numba.cuda.typing.templates import AbstractTemplate

from hybridnet.cuda import language

WAITING_PLACE = "// Earlier kernels have ended."  # `compiler` writes the instructions, if any.

_FLOAT, _WORD, _LONG = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_VECTOR = ir.VectorType(_FLOAT, 4)
_QUAD = types.UniTuple(types.float32, 4)
_GLOBAL_SPACE, _SHARED_SPACE = 1, 3


def _implement(primitive: Callable[..., Any], implementation: Callable[..., Any]) -> None:
    overload(primitive, target="cuda", strict=False, jit_options={"forceinline": True})(
        lambda *_: implementation
    )


class _Emitter:
    """Writes the instructions of one call."""

    def __init__(
        self, context: Any, builder: Any, signature: Any, arguments: Sequence[Any]
    ) -> None:
        self.context, self.builder = context, builder
        self.types, self.arguments = signature.args, arguments

    def word(self, position: int) -> Any:
        value, kind = self.arguments[position], self.types[position]
        return self.context.cast(self.builder, value, kind, types.int32)

    def constant(self, position: int) -> Any:
        return self.types[position].literal_value

    def address(self, position: int, index: Any = None) -> Any:
        """Of a value in a pointer or an array. By default, the next argument is its index."""
        start, kind = self.arguments[position], self.types[position]
        if isinstance(kind, types.Array):
            start = self.context.make_array(kind)(self.context, self.builder, start).data
            # The assembler narrows these addresses, and only then finds their constant parts.
            index = index or self.arguments[position + 1]
        return self.builder.gep(start, [index or self.word(position + 1)], inbounds=True)

    def vector_address(self, position: int) -> Any:
        return self.builder.bitcast(self.address(position), _VECTOR.as_pointer())

    def global_address(self, position: int) -> Any:
        return self._address_in(_GLOBAL_SPACE, position, _LONG)

    def shared_address(self, position: int) -> Any:
        return self._address_in(_SHARED_SPACE, position, _WORD)

    def _address_in(self, space: int, position: int, kind: Any) -> Any:
        pointer = self.builder.addrspacecast(self.address(position), _FLOAT.as_pointer(space))
        return self.builder.ptrtoint(pointer, kind)

    def items(self, position: int) -> list[Any]:
        return list(cgutils.unpack_tuple(self.builder, self.arguments[position]))

    def words(self, position: int) -> list[Any]:
        return [self.builder.bitcast(x, _WORD) for x in self.items(position)]

    def statement(self, text: str, constraints: str = "", *operands: Any) -> None:
        self.asm(ir.VoidType(), text, f"{constraints},~{{memory}}".lstrip(","), *operands)

    def asm(self, result: Any, text: str, constraints: str, *operands: Any) -> Any:
        """Anything that touches memory or other lanes must stay where it is written."""
        kind = ir.FunctionType(result, [operand.type for operand in operands])
        return self.builder.asm(kind, text, constraints, operands, not text.startswith("cvt"))

    def quad_asm(self, text: str, constraints: str, *operands: Any) -> Any:
        kind = ir.LiteralStructType([_FLOAT] * 4)
        result = self.asm(kind, text, f"=f,=f,=f,=f,{constraints}", *operands)
        return self.quad([self.builder.extract_value(result, i) for i in range(4)])

    def quad(self, values: Sequence[Any]) -> Any:
        return self.context.make_tuple(self.builder, _QUAD, values)


def _lowers(
    primitive: Callable[..., Any], result: Any
) -> Callable[[Callable[[_Emitter], Any]], None]:
    def register(emit: Callable[[_Emitter], Any]) -> None:
        class Typing(AbstractTemplate):  # type: ignore[misc]
            key, prefer_literal = primitive, True  # Some instructions need constants.

            def generic(self, arguments: Any, keywords: Any) -> Any:
                return result(*arguments)

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            emitted = emit(_Emitter(context, builder, signature, arguments))
            return context.get_dummy_value() if result is types.none else emitted

        cudadecl.registry.register_global(primitive)(Typing)
        cudaimpl.registry.lower(primitive, types.VarArg(types.Any))(generate)

    return register


_implement(language.exp, lambda x: math.exp(x))
_implement(language.log, lambda x: math.log(x))
_implement(language.sqrt, lambda x: math.sqrt(x))
_implement(language.erf, lambda x: math.erf(x))
_implement(language.tanh, lambda x: math.tanh(x))
_implement(language.power, lambda x, y: math.pow(x, y))


@_lowers(language.int32, types.int32)
def _int32(e: _Emitter) -> Any:
    return e.word(0)


@_lowers(language.is_within, types.boolean)
def _is_within(e: _Emitter) -> Any:
    return e.builder.icmp_unsigned("<", e.word(0), e.word(1))


@_lowers(language.wide_product, types.int64)
def _wide_product(e: _Emitter) -> Any:
    return e.builder.mul(*(e.builder.zext(e.word(i), _LONG) for i in (0, 1)))


@_lowers(language.load4, _QUAD)
def _load4(e: _Emitter) -> Any:
    vector = e.builder.load(e.vector_address(0), align=16)
    return e.quad([e.builder.extract_element(vector, _WORD(i)) for i in range(4)])


@_lowers(language.store4, types.none)
def _store4(e: _Emitter) -> None:
    vector = ir.Constant(_VECTOR, ir.Undefined)
    for i, value in enumerate(e.items(2)):
        vector = e.builder.insert_element(vector, value, _WORD(i))
    e.builder.store(vector, e.vector_address(0), align=16)


# Cards before sm_80 have no asynchronous copies; `driver` refuses them.
@_lowers(language.copy_async, types.none)
def _copy_async(e: _Emitter) -> None:
    size = e.builder.mul(e.word(4), _WORD(16))  # The bytes to read; the rest of the 16 are zeros.
    text = f"cp.async.{'ca' if e.constant(5) else 'cg'}.shared.global [$0], [$1], 16, $2;"
    e.statement(text, "r,l,r", e.shared_address(0), e.global_address(2), size)


@_lowers(language.wait_for_copies, types.none)
def _wait_for_copies(e: _Emitter) -> None:
    e.statement(f"cp.async.wait_group {e.constant(0)};")


@_lowers(language.prefetch, types.none)
def _prefetch(e: _Emitter) -> None:
    e.statement("prefetch.global.L2 [$0];", "l", e.global_address(0))


def _is_statement(primitive: Callable[[], None], text: str) -> None:
    _lowers(primitive, types.none)(lambda e: e.statement(text))


_is_statement(language.commit_copies, "cp.async.commit_group;")
_is_statement(language.wait_for_earlier_kernels, WAITING_PLACE)
_is_statement(language.publish_copies, "fence.proxy.async.shared::cta;")
_is_statement(language.begin_products, "wgmma.fence.sync.aligned;")
_is_statement(language.commit_products, "wgmma.commit_group.sync.aligned;")
_is_statement(language.wait_for_products, "wgmma.wait_group.sync.aligned 0;")


@_lowers(language.to_tf32, types.float32)
def _to_tf32(e: _Emitter) -> Any:
    word = e.asm(_WORD, "cvt.rna.tf32.f32 $0, $1;", "=r,f", e.arguments[0])
    return e.builder.bitcast(word, _FLOAT)


@_lowers(language.to_bf16_pair, types.float32)
def _to_bf16_pair(e: _Emitter) -> Any:
    word = e.asm(_WORD, "cvt.rn.bf16x2.f32 $0, $2, $1;", "=r,f,f", *e.arguments)
    return e.builder.bitcast(word, _FLOAT)


@_lowers(language.from_bf16_pair, types.UniTuple(types.float32, 2))
def _from_bf16_pair(e: _Emitter) -> Any:
    word = e.builder.bitcast(e.arguments[0], _WORD)
    halves = e.builder.shl(word, _WORD(16)), e.builder.and_(word, _WORD(-(1 << 16)))
    return cgutils.pack_array(e.builder, [e.builder.bitcast(half, _FLOAT) for half in halves])


@_lowers(language.load_matrices, _QUAD)
def _load_matrices(e: _Emitter) -> Any:
    text = "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {$0,$1,$2,$3}, [$4];"
    return e.quad_asm(text, "r,~{memory}", e.shared_address(0))


def _mma(e: _Emitter, shape: str, kind: str) -> Any:
    words = e.words(0) + e.words(1)
    text = (
        f"mma.sync.aligned.{shape}.row.col.f32.{kind}.{kind}.f32 "
        "{$0,$1,$2,$3}, {$4,$5,$6,$7}, {$8,$9}, {$10,$11,$12,$13};"
    )
    return e.quad_asm(text, "r,r,r,r,r,r,f,f,f,f", *words, *e.items(2))


_lowers(language.mma_tf32, _QUAD)(lambda e: _mma(e, "m16n8k8", "tf32"))
_lowers(language.mma_bf16, _QUAD)(lambda e: _mma(e, "m16n8k16", "bf16"))


@_lowers(language.warpgroup_mma, types.none)
def _warpgroup_mma(e: _Emitter) -> None:
    builder, (columns, words, is_bf16) = e.builder, map(e.constant, (4, 5, 6))
    # A descriptor has the address, the distance between patterns, both in 16s, and the swizzle.
    pattern_bytes, swizzle = 8 * 4 * words, {32: 1, 16: 2}[words]
    start = builder.zext(builder.lshr(e.shared_address(1), _WORD(4)), _LONG)
    descriptor = builder.or_(start, _LONG(swizzle << 62 | pattern_bytes // 16 << 32))

    count = columns // 2
    places = [e.address(3, _WORD(i)) for i in range(count)]
    names = [f"${i}" for i in range(count + 5)]
    shape = "k16.f32.bf16.bf16" if is_bf16 else "k8.f32.tf32.tf32"
    flags = "1, 1, 1" + ", 0" * is_bf16  # Accumulate, negate neither operand, and do not transpose.
    text = (
        f"wgmma.mma_async.sync.aligned.m64n{columns}{shape} "
        f"{{{','.join(names[:count])}}}, {{{','.join(names[count:-1])}}}, {names[-1]}, {flags};"
    )
    constraints = ",".join(["=f"] * count + [*"rrrrl", *map(str, range(count)), "~{memory}"])
    operands = *e.words(0), descriptor, *map(builder.load, places)
    sums = e.asm(ir.LiteralStructType([_FLOAT] * count), text, constraints, *operands)
    for i, place in enumerate(places):
        builder.store(builder.extract_value(sums, i), place)
