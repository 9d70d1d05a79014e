"""The PTX of each primitive in ``language``."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.cuda import cgutils
from numba.cuda.extending import intrinsic, overload

from hybridnet.cuda import language

_FLOAT, _WORD = ir.FloatType(), ir.IntType(32)
_VECTOR = ir.VectorType(_FLOAT, 4)
_QUAD = types.UniTuple(types.float32, 4)
_SHARED_SPACE = 3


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

    def address(self, position: int) -> Any:
        """Of the value that a pointer or an array, and the index after it, name."""
        start, kind = self.arguments[position], self.types[position]
        if isinstance(kind, types.Array):
            start = self.context.make_array(kind)(self.context, self.builder, start).data
        return self.builder.gep(start, [self.word(position + 1)], inbounds=True)

    def vector_address(self, position: int) -> Any:
        return self.builder.bitcast(self.address(position), _VECTOR.as_pointer())

    def shared_address(self, position: int) -> Any:
        pointer = self.builder.addrspacecast(
            self.address(position), _FLOAT.as_pointer(_SHARED_SPACE)
        )
        return self.builder.ptrtoint(pointer, _WORD)

    def items(self, position: int) -> list[Any]:
        return list(cgutils.unpack_tuple(self.builder, self.arguments[position]))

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
        def typer(typing_context: Any, arguments: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
                values = cgutils.unpack_tuple(builder, packed[0])
                emitted = emit(_Emitter(context, builder, result(*arguments), values))
                return context.get_dummy_value() if result is types.none else emitted

            return result(arguments), generate

        lowered = intrinsic(typer)
        _implement(primitive, lambda *arguments: lowered(arguments))

    return register


_implement(language.exp, lambda x: math.exp(x))
_implement(language.log, lambda x: math.log(x))
_implement(language.tanh, lambda x: math.tanh(x))
_implement(language.power, lambda x, y: math.pow(x, y))


@_lowers(language.int32, types.int32)
def _int32(e: _Emitter) -> Any:
    return e.word(0)


@_lowers(language.wide_product, types.int64)
def _wide_product(e: _Emitter) -> Any:
    return e.builder.mul(*(e.builder.zext(e.word(i), ir.IntType(64)) for i in (0, 1)))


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
    source = e.builder.ptrtoint(e.address(2), ir.IntType(64))
    size = e.builder.mul(e.word(4), _WORD(16))  # The bytes to read; the rest of the 16 are zeros.
    text = "{.reg .u64 p; cvta.to.global.u64 p, $1; cp.async.cg.shared.global [$0], [p], 16, $2;}"
    e.asm(ir.VoidType(), text, "r,l,r,~{memory}", e.shared_address(0), source, size)


@_lowers(language.commit_copies, types.none)
def _commit_copies(e: _Emitter) -> None:
    e.asm(ir.VoidType(), "cp.async.commit_group;", "~{memory}")


@_lowers(language.wait_for_older_copies, types.none)
def _wait_for_older_copies(e: _Emitter) -> None:
    e.asm(ir.VoidType(), "cp.async.wait_group 1;", "~{memory}")


@_lowers(language.to_tf32, types.float32)
def _to_tf32(e: _Emitter) -> Any:
    word = e.asm(_WORD, "cvt.rna.tf32.f32 $0, $1;", "=r,f", e.arguments[0])
    return e.builder.bitcast(word, _FLOAT)


@_lowers(language.to_bf16_pair, types.int32)
def _to_bf16_pair(e: _Emitter) -> Any:
    return e.asm(_WORD, "cvt.rn.bf16x2.f32 $0, $2, $1;", "=r,f,f", *e.arguments)


@_lowers(language.load_matrices, _QUAD)
def _load_matrices(e: _Emitter) -> Any:
    text = "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {$0,$1,$2,$3}, [$4];"
    return e.quad_asm(text, "r,~{memory}", e.shared_address(0))


def _mma(e: _Emitter, shape: str, kind: str) -> Any:
    words = [e.builder.bitcast(x, _WORD) for x in (*e.items(0), *e.items(1))]
    text = (
        f"mma.sync.aligned.{shape}.row.col.f32.{kind}.{kind}.f32 "
        "{$0,$1,$2,$3}, {$4,$5,$6,$7}, {$8,$9}, {$10,$11,$12,$13};"
    )
    return e.quad_asm(text, "r,r,r,r,r,r,f,f,f,f", *words, *e.items(2))


_lowers(language.mma_tf32, _QUAD)(lambda e: _mma(e, "m16n8k8", "tf32"))
_lowers(language.mma_bf16, _QUAD)(lambda e: _mma(e, "m16n8k16", "bf16"))
