"""Symbol prefixes, which prevent collisions of user symbols with libc and launcher symbols."""

lazy from irtools.ir.model import Function, Module
lazy from irtools.passes.analysis.signatures import SIGNATURE_ATTRIBUTE

KERNEL_PREFIX, USER_PREFIX = "kernel:", "user:"


def prefix_user_symbols(module: Module) -> None:
    for symbol in module.symbols.values():
        if isinstance(symbol, Function) and symbol.is_kernel:
            symbol.name = KERNEL_PREFIX + symbol.name
        elif (
            not isinstance(symbol, Function)
            or symbol.is_defined
            or symbol.get_attribute(SIGNATURE_ATTRIBUTE)
        ):
            symbol.name = USER_PREFIX + symbol.name
    module.symbols = {symbol.name: symbol for symbol in module.symbols.values()}


def remove_prefix(name: bytes) -> bytes:
    for prefix in (KERNEL_PREFIX, USER_PREFIX):
        if name.startswith(prefix.encode()):
            return name[len(prefix) :]
    return name
