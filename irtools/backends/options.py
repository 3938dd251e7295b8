"""The keys of a target file that determine the generated code."""

from typing import Annotated, Literal

from msgspec import Meta, Struct


class FrontendOptions(Struct, frozen=True, kw_only=True):
    """The keys that affect neutral units. Targets that agree on them share those units."""

    opt: Annotated[int, Meta(ge=0, le=3)] = 2
    fast_math: bool = False


class TargetOptions(FrontendOptions, frozen=True, kw_only=True):
    """A back end adds its own keys in a subclass. A field that starts with `_` is not a key."""

    backend: str = ""
    fp64: bool | Literal["demote"] = True
    local_memory: Annotated[int, Meta(gt=0)] = 32768

    def get_frontend_options(self) -> FrontendOptions:
        return FrontendOptions(
            **{name: getattr(self, name) for name in FrontendOptions.__struct_fields__}
        )
